"""The names behind a snapshot's route and release numbers."""

from collections import defaultdict
from unicodedata import normalize

from sqlalchemy import bindparam, select

from cachemeter.config import Settings
from cachemeter.store.names import NameRow
from cachemeter.store.queries import QueryRunner
from cachemeter.store.schema import NO_RELEASE, names

_ROUTES = select(names).where(names.c.kind == "route")
_RELEASES = select(names.c.id, names.c.name).where(names.c.kind == "release", names.c.scope == bindparam("route"))


class Directory:
    """A route goes by its current name, and has a number for each name that its calls were sent under."""

    def __init__(self, runner: QueryRunner, settings: Settings) -> None:
        self._runner = runner
        self.rows = [NameRow(*row) for row in runner.rows(_ROUTES)]
        # Release 0.1.0 stored a name in whichever Unicode form it came.
        self.route_names = {row.id: settings.current_name(normalize("NFC", row.name)) for row in self.rows}
        self._numbers: dict[str, list[int]] = defaultdict(list)
        for row in self.rows:
            for name in {row.name, self.route_names[row.id]}:  # an old name still finds its own calls
                self._numbers[name].append(row.id)
        self._releases: dict[int, dict[int, str | None]] = {}

    def in_use(self) -> list[NameRow]:
        """Without the routes whose calls were all deleted."""
        return [row for row in self.rows if row.last_seen]

    def numbers_of(self, route: str) -> list[int]:
        return self._numbers.get(route, [])

    def release_names(self, route: str) -> dict[int, str | None]:
        found: dict[int, str | None] = {NO_RELEASE: None}
        for number in self.numbers_of(route):
            if number not in self._releases:
                self._releases[number] = dict(self._runner.rows(_RELEASES, route=number))
            found |= self._releases[number]
        return found
