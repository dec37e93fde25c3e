"""The command that says what to fix first."""

import typer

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


def savings(
    files: AnyFiles = None,
    length: Length = None,
    start: From = None,
    end: To = None,
    month: Month = None,
    labels: LabelFilters = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    route: RouteOrFilter = None,
    url: ServiceUrl = DEFAULT_URL,
    token: ServiceToken = None,
    config: Config = None,
    dates: Dates = None,
    decimal_comma: DecimalComma = False,
    encoding: Encoding = None,
) -> None:
    """List each route's best change and what it is worth, largest first."""
    from cachemeter.cli import output, savings_view
    from cachemeter.cli.choose import choose
    from cachemeter.reports.labels import read_labels

    output.check_one_format(as_json, as_csv)
    window = file_options.window(length, start, end, month)
    source = choose(FileOptions(files, route, config, dates, decimal_comma, encoding), url, token, window)
    found = source.savings(read_labels(labels or ()))
    if as_json:
        output.show_json(found)
    elif as_csv:
        savings_view.show_csv(found)
    else:
        typer.echo(savings_view.as_text(found, source))
