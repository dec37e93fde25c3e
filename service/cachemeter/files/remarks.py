"""What the user is told about rows, in a bounded space however many there are."""

from collections import Counter
from collections.abc import Iterator

from cachemeter.words import counted

MAX_SHOWN = 20


class LeftOut(Exception):
    """Stands in for a row that rightly counts nothing, but that the user should hear of."""


class Remarks:
    def __init__(self) -> None:
        self.refused = 0
        self._refusals: list[str] = []
        self._first_places: dict[str, str] = {}
        self._warnings = Counter[str]()

    def refuse(self, file: str, line: int, reason: str) -> None:
        self.refused += 1
        if self.refused <= MAX_SHOWN:
            if reason.startswith("route is missing"):  # the service's cure is a URL parameter
                reason = "route is missing: put it in the row, or pass --route NAME"
            self._refusals.append(f"{file}, line {line}: {reason}")

    def warn(self, file: str, line: int, reason: str) -> None:
        if reason in self._warnings or len(self._warnings) < MAX_SHOWN:
            self._first_places.setdefault(reason, f"{file}, line {line}")
            self._warnings[reason] += 1

    def lines(self) -> Iterator[str]:
        for reason, times in self._warnings.items():
            yield f"Note: {self._first_places[reason]}{f' and {times - 1:,} more' if times > 1 else ''}: {reason}"
        yield from (f"Refused: {refusal}" for refusal in self._refusals)
        if self.refused > MAX_SHOWN:
            yield f"Refused: {counted(self.refused - MAX_SHOWN, 'more row')}"
