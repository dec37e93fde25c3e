"""The command that shows which alerts past traffic would have raised."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cachemeter import UserError
from cachemeter.cli.file_options import Dates, DecimalComma, Encoding, FileOptions, Files, Route
from cachemeter.cli.options import AsJson, Config
from cachemeter.words import counted

if TYPE_CHECKING:
    from cachemeter.reports.alerts import AlertReport


def backtest(
    files: Files,
    config: Config = None,
    as_json: AsJson = False,
    fail_on: Annotated[Literal["alert"] | None, typer.Option(help="Exit with 1 if anything would have paged.")] = None,
    route: Route = None,
    dates: Dates = None,
    decimal_comma: DecimalComma = False,
    encoding: Encoding = None,
) -> None:
    """Replay files through the alert rules, on their own clock. Nothing is sent."""
    from cachemeter.cli import output
    from cachemeter.cli.offline import FileSource
    from cachemeter.economics.totals import requests_in
    from cachemeter.reports.backtest import backtest as replayed_alerts
    from cachemeter.reports.window import Window

    source = FileSource(FileOptions(files, route, config, dates, decimal_comma, encoding), Window())
    with source.history(needs_times=True) as history:
        starts = history.first_calls(0)
        alerts = replayed_alerts(history)
        calls = sum(map(requests_in, history.usage(0).values()))

    if as_json:
        output.show_json({"alerts": alerts})
    else:
        scope = f"{counted(calls, 'call')} on {counted(len(starts), 'route')}"
        replayed = output.paragraph(f"Replayed {scope}, {Window(min(starts.values()), history.now)}.")
        verdict = f"{counted(len(alerts), 'alert') if alerts else 'No alert'} would have been raised."
        typer.echo("\n\n".join([f"{replayed}\n{verdict}", *_described(alerts)]))
    if fail_on and any(alert.state != "waived" for alert in alerts):
        raise typer.Exit(1)
    if fail_on and source.refused:
        raise UserError("--fail-on cannot pass while rows are refused, since they may hold the fault")


def _described(alerts: list["AlertReport"]) -> Iterator[str]:
    from cachemeter.cli.output import paragraph

    for alert in alerts:
        ending = f"resolved at {alert.ends_at}" if alert.ends_at else f"still {alert.state} at the end"
        title = paragraph(f"{alert.alertname} on {alert.route} ({alert.severity})")
        yield f"{title}\n  From {alert.starts_at}, {ending}.\n{paragraph(alert.summary, '  ')}"
