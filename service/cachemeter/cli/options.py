"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_URL = "http://127.0.0.1:8722"

Config = Annotated[Path | None, typer.Option(envvar="CACHEMETER_CONFIG", metavar="FILE", help="A TOML file.")]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="sqlite:///FILE or postgresql://...  [default: ./cachemeter.db]"),
]
ServiceUrl = Annotated[str, typer.Option("--url", envvar="CACHEMETER_URL", metavar="URL", help="The running service.")]
ServiceToken = Annotated[
    str | None, typer.Option("--token", envvar="CACHEMETER_TOKEN", metavar="TOKEN", help="Its token.")
]
From = Annotated[str | None, typer.Option("--from", metavar="TIME", help="A date or time, in UTC unless it says.")]
To = Annotated[str | None, typer.Option("--to", metavar="TIME", help="Up to, but not including, this date or time.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
