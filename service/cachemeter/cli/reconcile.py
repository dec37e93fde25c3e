"""The command that sets a provider's export beside the service's figures."""

from pathlib import Path
from typing import Annotated

import typer

from cachemeter import UserError
from cachemeter.cli import file_options
from cachemeter.cli.file_options import AsCsv, Dates, DecimalComma, Encoding, FileOptions, Month
from cachemeter.cli.options import DEFAULT_URL, AsJson, Config, From, ServiceToken, ServiceUrl, To


def reconcile(
    files: Annotated[list[Path], typer.Argument(metavar="EXPORT", help="A provider's export of usage totals.")],
    start: From = None,
    end: To = None,
    month: Month = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    url: ServiceUrl = DEFAULT_URL,
    token: ServiceToken = None,
    config: Config = None,
    dates: Dates = None,
    decimal_comma: DecimalComma = False,
    encoding: Encoding = None,
) -> None:
    """Show how much of what a provider billed the service has seen, by day and model."""
    from cachemeter.cli import output, reconciliation
    from cachemeter.cli.offline import FileSource
    from cachemeter.cli.online import ServiceSource
    from cachemeter.cli.remote import Remote

    output.check_one_format(as_json, as_csv)
    window = file_options.window(None, start, end, month)
    export = FileSource(FileOptions(files, None, config, dates, decimal_comma, encoding), window)
    if not (billed := export.totals()):
        raise UserError(f"the export has no totals {window}")
    service = Remote(url, token)
    found = reconciliation.compare(
        billed, export.settings, lambda day: ServiceSource(service, day).routes("model", {}).table.routes
    )
    if as_json:
        output.show_json(found)
    elif as_csv:
        reconciliation.show_csv(found)
    else:
        typer.echo(reconciliation.as_text(found))
    if export.refused:
        raise UserError("rows of the export were refused, so more was billed than is shown")
