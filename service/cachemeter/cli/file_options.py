"""The options of the commands that read files or look at a stretch of time."""

import codecs
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cachemeter import UserError
from cachemeter.files.cells import DateOrder, Notation

if TYPE_CHECKING:
    from cachemeter.config import Settings
    from cachemeter.files.reader import Reader
    from cachemeter.reports.window import Window

_FILES = "A log or export in JSON, JSON Lines or CSV, compressed or not; a folder of them; - for stdin."

Files = Annotated[list[Path], typer.Argument(metavar="FILE", help=_FILES)]
AnyFiles = Annotated[
    list[Path] | None, typer.Argument(metavar="FILE", help=f"{_FILES} With none, the service is asked.")
]
Route = Annotated[str | None, typer.Option("--route", metavar="NAME", help="The route of rows that name none.")]
RouteOrFilter = Annotated[
    str | None,
    typer.Option(
        "--route", metavar="NAME", help="In files, the route of rows that name none. Of a service, only this route."
    ),
]
Length = Annotated[
    str | None,
    typer.Option(
        "--window",
        metavar="LENGTH",
        help="How far back, such as 90m or 30d.  [default: 7d of a service, all of a file]",
    ),
]
Month = Annotated[str | None, typer.Option(metavar="YYYY-MM", help="One whole month, in UTC.")]
LabelFilters = Annotated[
    list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="Only the routes with this label.")
]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")]
Dates = Annotated[DateOrder | None, typer.Option(help="How to read 01/02/2027 in CSV.")]
DecimalComma = Annotated[bool, typer.Option("--decimal-comma", help="In CSV, 1.234 is a thousand and more.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Such as utf-16 or cp1252.  [default: utf-8]")]


@dataclass(frozen=True)
class FileOptions:
    """The files that a command was given, and what the user said about reading them."""

    paths: list[Path] | None
    route: str | None
    config: Path | None
    dates: DateOrder | None
    decimal_comma: bool
    encoding: str | None

    def reader(self, settings: "Settings", route_by_file: bool = True) -> "Reader":
        from cachemeter.files.options import ReadOptions
        from cachemeter.files.reader import Reader
        from cachemeter.reports.labels import read_route

        route = None if self.route is None else read_route(self.route, "--route")
        notation = Notation(self.dates, self.decimal_comma, read_encoding(self.encoding))
        return Reader(
            self.paths or (), ReadOptions(time.time(), settings.route_attributes, route, route_by_file, notation)
        )


def read_encoding(name: str | None) -> str:
    """UTF-8, named or not, may begin with a byte-order mark."""
    try:
        "".encode(name or "utf-8")  # some codecs are not for text
    except LookupError:
        raise UserError("--encoding must be the name of one, such as utf-16 or cp1252") from None
    return name if name and codecs.lookup(name).name != "utf-8" else Notation.encoding


def offline_settings(config: Path | None) -> "Settings":
    """For a command that runs no service. The service's own file will do, without the secrets that it names."""
    from cachemeter.config import load

    return load(config, ignoring=("notify", "database_url", "token", "ingest_token", "read_token", "salt"))


def window(length: str | None, start: str | None, end: str | None, month: str | None = None) -> "Window":
    from cachemeter.reports.window import read_window

    return read_window(length, start, end, month, now=time.time(), prefix="--")
