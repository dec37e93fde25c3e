"""What the user is told about rows, in a bounded space however many there are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from unicodedata import normalize

from cachemeter.words import counted

MAX_SHOWN = 20
MAX_ROUTES_COMPARED = 100_000


class Remarks:
    def __init__(self) -> None:
        self.refused = 0
        self._refusals: list[str] = []
        self._not_shown = 0
        self._first_places: dict[str, str] = {}
        self._warnings = Counter[str]()
        self._spellings: dict[str, str] = {}  # of routes, by their plainest form

    def refuse(self, file: str, line: int, reason: str) -> None:
        self.refused += 1
        refusal = f"{_place(file, line)}: {reason}"
        if refusal in self._refusals:  # a fault of a whole file comes again with each row
            return
        if len(self._refusals) < MAX_SHOWN:
            self._refusals.append(refusal)
        else:
            self._not_shown += 1

    def warn(self, file: str, line: int, reason: str) -> None:
        """A `line` of 0 stands for the whole file, and an empty `file` for all of them."""
        if reason in self._warnings or len(self._warnings) < MAX_SHOWN:
            self._first_places.setdefault(reason, _place(file, line))
            self._warnings[reason] += 1

    def compare_routes(self, routes: Iterable[str]) -> None:
        """Names that look alike stay apart, since they may be meant to, but they are pointed out."""
        if len(self._spellings) >= MAX_ROUTES_COMPARED:
            return
        for route in sorted(routes):
            plain = normalize("NFKC", route).casefold().strip(" .,;:")
            if (other := self._spellings.setdefault(plain, route)) != route:
                pair = f"the routes {other!r} and {route!r}"
                self.warn("", 0, f"{pair} differ only in case, spacing or punctuation, and are counted apart")

    def lines(self) -> Iterator[str]:
        for reason, times in self._warnings.items():
            place, more = self._first_places[reason], f" and {times - 1:,} more" if times > 1 else ""
            yield f"Note: {place}{more}: {reason}" if place else f"Note: {reason}"
        yield from (f"Refused: {refusal}" for refusal in self._refusals)
        if self._not_shown:
            yield f"Refused: {counted(self._not_shown, 'more row')}"


class FileRemarks:
    """Remarks on the line that is being read of one file."""

    def __init__(self, remarks: Remarks, file: str) -> None:
        self.file = file
        self.line = 0
        self.refused = 0
        self._remarks = remarks

    def warn(self, reason: str) -> None:
        self._remarks.warn(self.file, self.line, reason)

    def refuse(self, reason: str) -> None:
        self.refused += 1
        self._remarks.refuse(self.file, self.line, reason)


def _place(file: str, line: int) -> str:
    return f"{file}, line {line}" if line else file
