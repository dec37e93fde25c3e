"""The command that says why a route's cache misses."""

from typing import TYPE_CHECKING, Annotated

import typer

from cachemeter.cli import file_options
from cachemeter.cli.file_options import AnyFiles, Dates, DecimalComma, Encoding, Route, Stretch, Window
from cachemeter.cli.options import DEFAULT_URL, AsJson, Config, From, To, Token, Url
from cachemeter.times import DAY

if TYPE_CHECKING:
    from cachemeter.config import Settings
    from cachemeter.diagnosis import Diagnosis
    from cachemeter.files.reader import Reader
    from cachemeter.usage.call import Call


def explain(
    name: Annotated[str, typer.Argument(metavar="ROUTE", help="A route, as `report` names it.")],
    files: AnyFiles = None,
    window: Window = None,
    start: From = None,
    end: To = None,
    as_json: AsJson = False,
    route: Route = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    config: Config = None,
    dates: Dates = None,
    decimal_comma: DecimalComma = False,
    encoding: Encoding = None,
) -> None:
    """Say why a route's cache misses, and what each change would have saved."""
    import msgspec

    from cachemeter.cli import output
    from cachemeter.diagnosis import Diagnosis, text

    name, stretch = name.strip(), file_options.stretch(window, start, end)
    if files:
        from cachemeter.cli import offline

        reader = file_options.reader(files, route, dates, decimal_comma, encoding)
        diagnosis = _from_files(name, reader, offline.settings(config), stretch)
    else:
        from cachemeter.cli.remote import Remote

        service, span = Remote(url, token), {"from": stretch.start, "to": stretch.end}
        diagnosis = msgspec.convert(service.ask("GET", "/v1/diagnosis", None, route=name, **span), Diagnosis)
        if not diagnosis.window_requests:
            raise output.no_calls(name, service.route_names(**span))
    if as_json:
        output.show_json(diagnosis)
    else:
        typer.echo(text.explain(diagnosis))


def _from_files(name: str, reader: "Reader", settings: "Settings", stretch: Stretch) -> "Diagnosis":
    from cachemeter.cli import offline, output
    from cachemeter.reports import diagnosis as reports

    routes = set()

    def wanted(call: "Call") -> bool:
        routes.add(call.route)
        return call.route == name

    # The day before shows what was already in the cache.
    loaded = Stretch(stretch.start and stretch.start - DAY, stretch.end) if any(stretch) else None
    with offline.history(reader, settings, loaded, wanted) as history:
        first = max(history.first_calls(0).get(name, 0), stretch.start or 0)
        diagnosis = reports.diagnosis(history, name, first, history.now + 1, finished=True)
    if not diagnosis.window_requests:
        raise output.no_calls(name, routes - {name})
    return diagnosis
