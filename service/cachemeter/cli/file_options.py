"""The options of the commands that read files or look at a stretch of time."""

import codecs
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from cachemeter import UserError
from cachemeter.files.cells import DateOrder, Spelling
from cachemeter.times import format_time, parse_duration, parse_time

if TYPE_CHECKING:
    from cachemeter.files.reader import Reader

_FILES = "JSON, JSON Lines or CSV, gzipped or not; a folder of them or of Claude Code transcripts; - for stdin."

Files = Annotated[list[Path], typer.Argument(metavar="FILE", help=_FILES)]
AnyFiles = Annotated[
    list[Path] | None, typer.Argument(metavar="FILE", help=f"{_FILES} With none, the service is asked.")
]
Route = Annotated[str | None, typer.Option("--route", metavar="NAME", help="The route of rows that name none.")]
Window = Annotated[
    str | None,
    typer.Option(metavar="LENGTH", help="How far back, such as 90m or 30d.  [default: 7d of a service, all of a file]"),
]
Dates = Annotated[DateOrder | None, typer.Option(help="How to read 01/02/2027 in CSV.")]
DecimalComma = Annotated[bool, typer.Option("--decimal-comma", help="In CSV, 1.234 is a thousand and more.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Such as utf-16 or cp1252.  [default: utf-8]")]


def reader(
    files: list[Path],
    route: str | None,
    dates: DateOrder | None,
    decimal_comma: bool,
    encoding: str | None,
    route_by_file: bool = True,
) -> "Reader":
    from cachemeter.files.reader import Reader
    from cachemeter.usage.call import Refused
    from cachemeter.usage.records import read_name

    try:
        route = None if route is None else read_name(route, "--route")
        "".encode(encoding or "utf-8")
    except Refused as refusal:
        raise UserError(str(refusal)) from None
    except LookupError:
        raise UserError("--encoding must be the name of one, such as utf-16 or cp1252") from None
    if not encoding or codecs.lookup(encoding).name == "utf-8":
        encoding = Spelling.encoding
    return Reader(files, route, Spelling(dates, decimal_comma, encoding), time.time(), route_by_file)


class Stretch(NamedTuple):
    """From `start`, up to but not including `end`. An edge that was not asked for is None."""

    start: float | None = None
    end: float | None = None

    def __str__(self) -> str:
        edges = ("from", self.start), ("up to", self.end)
        return " ".join(f"{word} {format_time(at).removesuffix('T00:00:00Z')}" for word, at in edges if at)


def stretch(window: str | None, start: str | None, end: str | None, month: str | None = None) -> Stretch:
    if month:
        if window or start or end:
            raise UserError("--month takes the place of --window, --from and --to; give one or the other")
        if not (match := re.fullmatch(r"(2[01][0-9]{2})-(0[1-9]|1[0-2])", month)):
            raise UserError("--month must look like 2027-01")
        year, number = map(int, match.groups())
        start, end = f"{month}-01", f"{year + number // 12}-{number % 12 + 1:02}-01"
    if window and start:
        raise UserError("give either --window or --from, not both")
    first, last = _parsed(parse_time, start, "--from"), _parsed(parse_time, end, "--to")
    if (length := _parsed(parse_duration, window, "--window")) == 0:
        raise UserError("--window must be longer than 0")
    if length:
        first = max(min(last or time.time(), time.time()) - length, parse_time("2000-01-01"))
    if first and last and first >= last:
        raise UserError("--from must be before --to, which is not included")
    return Stretch(first, last)


def _parsed(parse: Callable[[str], float], text: str | None, option: str) -> float | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise UserError(f"{option} {error}") from None
