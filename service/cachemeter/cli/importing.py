"""The command that sends files to a running service."""

import typer

from cachemeter.cli.file_options import Dates, DecimalComma, Encoding, FileOptions, Files, Route, offline_settings
from cachemeter.cli.options import DEFAULT_URL, Config, ServiceToken, ServiceUrl


def import_files(
    files: Files,
    route: Route = None,
    url: ServiceUrl = DEFAULT_URL,
    token: ServiceToken = None,
    config: Config = None,
    dates: Dates = None,
    decimal_comma: DecimalComma = False,
    encoding: Encoding = None,
) -> None:
    """Send the calls in files to a running service.

    Only counts, labels and hashes are sent, never text. Running it twice changes nothing. Exits with 1 if a row was
    refused.
    """
    from cachemeter.cli.pipeline import pipeline, show_remarks
    from cachemeter.cli.remote import Remote
    from cachemeter.cli.upload import Upload

    options = FileOptions(files, route, config, dates, decimal_comma, encoding)
    # A file's name is no route to keep for good: renaming the file would count its calls again.
    reader = options.reader(offline_settings(config), route_by_file=False)
    upload = Upload(Remote(url, token), reader.remarks)
    try:
        for answers in pipeline(reader, upload.send):
            upload.note(answers)
    except BaseException:
        typer.echo("Stopped early. Importing the same files again is safe, and finishes the job.", err=True)
        raise
    finally:
        show_remarks(reader)
        typer.echo("\n".join(upload.summary()))
    if reader.remarks.refused:
        raise typer.Exit(1)
