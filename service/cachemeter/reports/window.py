"""The stretch of time that a report covers. The commands and the API read it by the same rules."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from cachemeter import UserError
from cachemeter.store.snapshot import FOREVER
from cachemeter.times import WEEK, format_time, parse_duration, parse_time

_EARLIEST = parse_time("2000-01-01")


@dataclass(frozen=True)
class Window:
    """From `start`, up to but not including `end`. An edge that was not asked for is None."""

    start: float | None = None
    end: float | None = None

    @property
    def is_open(self) -> bool:
        return self.start is None and self.end is None

    def bounds(self, now: float, default_length: float | None = WEEK) -> tuple[float, float]:
        """Both edges. Without a start, it goes back `default_length`, or to the beginning if that is None."""
        end = self.end or FOREVER
        return self.start or (_back_from(min(end, now), default_length) if default_length else 0), end

    def __str__(self) -> str:
        edges = ("from", self.start), ("up to", self.end)
        return " ".join(f"{word} {format_time(at).removesuffix('T00:00:00Z')}" for word, at in edges if at)


def read_window(
    length: str | None, start: str | None, end: str | None, month: str | None = None, *, now: float, prefix: str = ""
) -> Window:
    """Read `window`, `from`, `to` and `month`. In messages, `prefix` goes in front of those names."""
    if month:
        if length or start or end:
            raise UserError(f"{prefix}month takes the place of {prefix}window, {prefix}from and {prefix}to")
        if not (match := re.fullmatch(r"(2[01][0-9]{2})-(0[1-9]|1[0-2])", month)):
            raise UserError(f"{prefix}month must look like 2027-01")
        year, number = map(int, match.groups())
        start, end = f"{month}-01", f"{year + number // 12}-{number % 12 + 1:02}-01"
    if length and start:
        raise UserError(f"give either {prefix}window or {prefix}from, not both")

    hint = "" if prefix else "; in a URL, write + as %2B"
    first, last = _parsed(parse_time, start, f"{prefix}from", hint), _parsed(parse_time, end, f"{prefix}to", hint)
    seconds = _parsed(parse_duration, length or None, f"{prefix}window")
    if seconds == 0:
        raise UserError(f"{prefix}window must be longer than 0")
    if seconds:
        first = _back_from(min(last or now, now), seconds)
    if first and last and first >= last:
        raise UserError(f"{prefix}from must be before {prefix}to, which is not included")
    return Window(first, last)


def _back_from(moment: float, length: float) -> float:
    return max(moment - length, _EARLIEST)


def _parsed(parse: Callable[[str], float], text: str | None, name: str, hint: str = "") -> float | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise UserError(f"{name} {error}{hint}") from None
