"""The command that says why a route's cache misses."""

from typing import Annotated

import typer

from cachemeter.cli import file_options
from cachemeter.cli.file_options import AnyFiles, Dates, DecimalComma, Encoding, FileOptions, Length, Month, Route
from cachemeter.cli.options import DEFAULT_URL, AsJson, Config, From, ServiceToken, ServiceUrl, To


def explain(
    name: Annotated[str, typer.Argument(metavar="ROUTE", help="A route, as `report` names it.")],
    files: AnyFiles = None,
    length: Length = None,
    start: From = None,
    end: To = None,
    month: Month = None,
    as_json: AsJson = False,
    route: Route = None,
    url: ServiceUrl = DEFAULT_URL,
    token: ServiceToken = None,
    config: Config = None,
    dates: Dates = None,
    decimal_comma: DecimalComma = False,
    encoding: Encoding = None,
) -> None:
    """Say why a route's cache misses, and what each change would have saved."""
    from cachemeter.cli import output
    from cachemeter.cli.choose import choose
    from cachemeter.diagnosis import text
    from cachemeter.reports.labels import read_route

    name, window = read_route(name, "ROUTE"), file_options.window(length, start, end, month)
    source = choose(FileOptions(files, route, config, dates, decimal_comma, encoding), url, token, window)
    diagnosis = source.diagnosis(name)
    if as_json:
        output.show_json(diagnosis)
    else:
        typer.echo(text.explain(diagnosis))
