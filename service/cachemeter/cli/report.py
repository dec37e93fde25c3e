"""The command that gives each route's figures and verdict."""

import time
from typing import Annotated, Literal

import typer

from cachemeter.cli import file_options
from cachemeter.cli.file_options import AnyFiles, Dates, DecimalComma, Encoding, Stretch, Window
from cachemeter.cli.options import DEFAULT_URL, AsJson, Config, From, To, Token, Url
from cachemeter.times import WEEK


def report(
    files: AnyFiles = None,
    window: Window = None,
    start: From = None,
    end: To = None,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="One whole month, in UTC.")] = None,
    by: Annotated[Literal["route", "model"], typer.Option(help="Split each route by model.")] = "route",
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    fail_on: Annotated[Literal["losing"] | None, typer.Option(help="Exit with 1 if a route has this verdict.")] = None,
    route: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="In files, the route of rows that name none. Of a service, only this route."),
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    config: Config = None,
    dates: Dates = None,
    decimal_comma: DecimalComma = False,
    encoding: Encoding = None,
) -> None:
    """Show what caching saves or loses on each route, from files or from a running service."""
    import msgspec

    from cachemeter import UserError
    from cachemeter.cli import output, tables

    if as_json and as_csv:
        raise UserError("give either --json or --csv, not both")
    stretch, refused = file_options.stretch(window, start, end, month), 0
    if files:
        from cachemeter.cli import offline
        from cachemeter.reports import routes as reports
        from cachemeter.store.snapshot import FOREVER

        settings = offline.settings(config)
        finished = settings.alerts.model_copy(update={"warm_up": 0})
        reader = file_options.reader(files, route, dates, decimal_comma, encoding)
        with offline.history(reader, settings, stretch if any(stretch) else None) as history:
            rows = msgspec.to_builtins(reports.routes(history, finished, 0, FOREVER, by_model=by == "model"))
        refused = reader.remarks.refused
    else:
        from cachemeter.cli.remote import Remote

        stretch = Stretch(stretch.start or min(stretch.end or time.time(), time.time()) - WEEK, stretch.end)
        service, span = Remote(url, token), {"from": stretch.start, "to": stretch.end}
        rows = service.ask("GET", "/v1/routes", None, route=route, by=by, **span)["routes"]
        if route and not rows:
            raise output.no_calls(route, service.route_names(**span))

    if as_json:
        output.show_json({"routes": rows})
    elif as_csv:
        typer.echo(tables.as_csv(rows, stretch, by == "model").encode(), nl=False)
    else:
        typer.echo(tables.as_text(rows, stretch, bool(files), refused))
    if any(row["verdict"] == fail_on for row in rows):
        raise typer.Exit(1)
    if fail_on and refused:
        raise UserError("--fail-on cannot pass while rows are refused, since they may hold the loss")
