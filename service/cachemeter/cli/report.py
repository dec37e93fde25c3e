"""The command that gives each route's figures and verdict."""

from typing import Annotated, Literal

import typer

from cachemeter import UserError
from cachemeter.cli import file_options
from cachemeter.cli.file_options import (
    AnyFiles,
    AsCsv,
    Dates,
    DecimalComma,
    Encoding,
    FileOptions,
    LabelFilters,
    Length,
    Month,
    RouteOrFilter,
)
from cachemeter.cli.options import DEFAULT_URL, AsJson, Config, From, ServiceToken, ServiceUrl, To


def report(
    files: AnyFiles = None,
    length: Length = None,
    start: From = None,
    end: To = None,
    month: Month = None,
    by: Annotated[
        str | None, typer.Option(metavar="route|model|LABEL", help="Split routes by model, or add them up by a label.")
    ] = None,
    labels: LabelFilters = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    fail_on: Annotated[Literal["losing"] | None, typer.Option(help="Exit with 1 if a row has this verdict.")] = None,
    route: RouteOrFilter = None,
    url: ServiceUrl = DEFAULT_URL,
    token: ServiceToken = None,
    config: Config = None,
    dates: Dates = None,
    decimal_comma: DecimalComma = False,
    encoding: Encoding = None,
) -> None:
    """Show what caching saves or loses on each route, from files or from a running service."""
    from cachemeter.cli import output, report_view
    from cachemeter.cli.choose import choose
    from cachemeter.reports.labels import read_labels

    output.check_one_format(as_json, as_csv)
    window = file_options.window(length, start, end, month)
    source = choose(FileOptions(files, route, config, dates, decimal_comma, encoding), url, token, window)
    found = source.routes(by, read_labels(labels or ()))
    if as_json:
        output.show_json(found.as_json())
    elif as_csv:
        report_view.show_csv(found)
    else:
        typer.echo(report_view.as_text(found, source))

    verdicts = {row.verdict for row in found.table.routes}
    if fail_on in verdicts:
        raise typer.Exit(1)
    if fail_on and source.refused:
        raise UserError("--fail-on cannot pass while rows are refused, since they may hold the loss")
    if fail_on and "unknown" in verdicts:
        raise UserError("--fail-on cannot pass while a verdict is unknown, since it may be a loss")
