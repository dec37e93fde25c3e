"""Gives routes, models and releases their numbers, and keeps each kind bounded."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any
from unicodedata import normalize

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import case, func, select, true

from cachemeter.store.bulk import Step, given, inserting
from cachemeter.store.database import Database
from cachemeter.store.dialects import Dialect
from cachemeter.store.schema import names
from cachemeter.usage.call import OTHER

UNSCOPED = 0
_SEEN_PRECISION = 1  # seconds that `last_seen` may lag
_MAX_REMEMBERED = 200_000

ScopedName = tuple[int, str]


class NameRow(Struct, gc=False):
    id: int
    kind: str
    scope: int
    name: str
    first_seen: float
    last_seen: float  # 0 once all its calls are deleted


class _Wanted(Struct, gc=False):
    kind: str
    scope: int
    name: str = ""
    since: float = 0


class _Number(Struct):
    value: int | None


_wanted = given(_Wanted)
_in_scope = (names.c.kind == _wanted.c.kind) & (names.c.scope == _wanted.c.scope)
_NAMED = select(names).join_from(_wanted, names, _in_scope & (names.c.name == _wanted.c.name))
_ACTIVE = select(names).join_from(_wanted, names, _in_scope & (names.c.last_seen > _wanted.c.since))
_HIGHEST = select(func.max(names.c.id))
_INSERT = inserting(names, NameRow)


class NameRegistry:
    """The names of one kind. In each scope `limit` of them can be active, and the rest count as `OTHER`.

    A name stops being active `idle_after` its last use. Two replicas that add names at once choose the same next
    number, so one of them conflicts and starts again.
    """

    def __init__(
        self, database: Database, kind: str, limit: int, idle_after: float, exempt: Collection[str] = ()
    ) -> None:
        self._database = database
        self._kind = kind
        self._limit = limit
        self._idle_after = idle_after
        self._exempt = {*exempt, OTHER}
        self._rows: dict[ScopedName, NameRow] = {}
        self._unsaved: dict[int, NameRow] = {}  # used since their `last_seen` was stored
        self.by_number: dict[int, NameRow] = {}

    def admit(self, wanted: Mapping[ScopedName, float], now: float) -> dict[ScopedName, NameRow]:
        """The row that each name counts under. `wanted` says when each was used."""
        if len(self._rows) > _MAX_REMEMBERED:
            self._rows, self.by_number = {}, {}
        rows, idle_after = self._rows, self._idle_after
        admitted, inactive = {}, {}
        for key, moment in wanted.items():
            row = rows.get(key)
            if row is None or row.last_seen <= moment - idle_after:
                inactive[key] = moment
                continue
            admitted[key] = row
            if not moment - _SEEN_PRECISION < row.last_seen < now + _SEEN_PRECISION:  # clocks are set back, too
                row.last_seen = moment
                self._unsaved[row.id] = row
        return admitted | self._register(inactive, now) if inactive else admitted

    def overflow(self, now: float) -> int | None:
        """The number of `OTHER`, if it may hold calls of a name that has been admitted since."""
        row = self._rows.get((UNSCOPED, OTHER))
        return row.id if row and row.last_seen > now - self._idle_after else None

    def uncomposed(self) -> dict[str, list[NameRow]]:
        """The names that release 0.1.0 stored in another Unicode form, by the form that they now arrive in."""
        found = defaultdict(list)
        for row in self._database.look_up(NameRow, _ACTIVE, [_Wanted(self._kind, UNSCOPED)]):
            if (composed := normalize("NFC", row.name)) != row.name:
                found[composed].append(row)
        return dict(found)

    def unsaved(self) -> list[NameRow]:
        """For `marking_seen`, in the next commit. Call `saved` if it goes through."""
        return list(self._unsaved.values())

    def saved(self) -> None:
        self._unsaved.clear()

    def _register(self, wanted: dict[ScopedName, float], now: float) -> dict[ScopedName, NameRow]:
        # Read first, so that whatever another replica adds after the reads below takes the same number.
        next_id = (self._database.look_up(_Number, _HIGHEST)[0].value or 0) + 1
        keys = {*wanted, *((scope, OTHER) for scope, _ in wanted)}
        found = self._database.look_up(NameRow, _NAMED, [_Wanted(self._kind, *key) for key in keys])
        rows = {(row.scope, row.name): row for row in found}
        refused = self._without_room(wanted, rows)

        admitted, used = {}, {}
        added: dict[int, NameRow] = {}
        for key, moment in wanted.items():
            scope, name = counted_as = (key[0], OTHER) if key in refused else key
            if (row := rows.get(counted_as)) is None:
                number = next_id + len(added)
                row = rows[counted_as] = added[number] = NameRow(number, self._kind, scope, name, moment, moment)
            elif not moment - _SEEN_PRECISION < row.last_seen < now + _SEEN_PRECISION:
                row.first_seen, row.last_seen = row.first_seen if row.last_seen else moment, moment
                used[row.id] = row
            admitted[key] = row
        seen = marking_seen(self._database.dialect, list(used.values()))
        self._database.commit([Step(_INSERT, list(added.values())), seen])
        self._rows |= rows
        self.by_number |= {row.id: row for row in rows.values()}
        return admitted

    def _without_room(self, wanted: dict[ScopedName, float], rows: dict[ScopedName, NameRow]) -> set[ScopedName]:
        newcomers = {
            key: moment
            for key, moment in wanted.items()
            if key[1] not in self._exempt and (key not in rows or rows[key].last_seen <= moment - self._idle_after)
        }
        since = min(newcomers.values(), default=0) - self._idle_after
        scopes = [_Wanted(self._kind, scope, since=since) for scope in {scope for scope, _ in newcomers}]
        last_uses: dict[int, list[float]] = defaultdict(list)  # of each scope's names, in order
        for row in self._database.look_up(NameRow, _ACTIVE, scopes):
            if row.name not in self._exempt:
                insort(last_uses[row.scope], row.last_seen)

        refused = set()
        for key, moment in sorted(newcomers.items(), key=lambda newcomer: newcomer[1]):
            uses = last_uses[key[0]]
            if len(uses) - bisect_right(uses, moment - self._idle_after) < self._limit:
                insort(uses, moment)
            else:
                refused.add(key)
        return refused


def marking_seen(dialect: Dialect, rows: list[NameRow]) -> Step:
    return Step(_updating_last_seen(dialect), [replace(row, first_seen=row.last_seen) for row in rows])


@cache
def _updating_last_seen(dialect: Dialect) -> Any:
    """An upsert, since it locks its rows in a known order, which an UPDATE does not."""
    rows = given(NameRow)
    statement = dialect.upsert(names).from_select(rows.c.keys(), select(rows).where(true()).order_by(rows.c.id))
    old, new = names.c, statement.excluded
    first_seen = case((old.last_seen == 0, new.first_seen), else_=old.first_seen)
    changes = {"first_seen": first_seen, "last_seen": new.last_seen}
    return statement.on_conflict_do_update(index_elements=[old.id], set_=changes)
