"""The commands that change a route, through a running service."""

from typing import Annotated

import typer

from cachemeter.cli.options import DEFAULT_URL, From, To, Token, Url
from cachemeter.words import counted


def rebaseline(
    route: str,
    reason: Annotated[str, typer.Option(help="What was fixed or changed. It is kept.")],
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Say that a route was fixed or changed on purpose.

    Its alerts resolve, and from now on the rules see only its newer calls. Its figures stay as they are.
    """
    from cachemeter.cli.remote import Remote

    resolved = Remote(url, token).ask("POST", "/v1/rebaseline", route=route, reason=reason)["resolved"]
    ended = ", ".join(alert["alertname"] for alert in resolved)
    typer.echo(f"Rebaselined {route}. " + (f"Resolved: {ended}." if ended else "It had no open alert."))


def delete(
    route: str,
    start: From = None,
    end: To = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Delete a route's calls, with their totals and alerts."""
    from cachemeter.cli.remote import Remote

    service, which = Remote(url, token, timeout=None), {"route": route, "from": start, "to": end}
    calls = service.ask("DELETE", "/v1/calls", None, dry_run=True, **which)["calls"]
    stretch = (f" from {start}" if start else "") + (f" up to {end}" if end else "")
    if not calls:
        typer.echo(f"{route} has no calls{stretch}.")
        return
    typer.echo(f"This deletes {counted(calls, 'call')} of {route}{stretch}, with their totals and alerts.")
    if not yes:
        typer.confirm("It cannot be undone. Go on?", abort=True)
    typer.echo(f"Deleted {counted(service.ask('DELETE', '/v1/calls', None, **which)['calls'], 'call')}.")
