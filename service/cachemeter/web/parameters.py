"""The query parameters that several paths share."""

from typing import Annotated

from fastapi import Depends, Query, Request

from cachemeter import UserError
from cachemeter.config import Settings
from cachemeter.reports import window as windows
from cachemeter.reports.labels import read_labels
from cachemeter.reports.window import read_window
from cachemeter.times import parse_duration
from cachemeter.usage.call import Refused
from cachemeter.usage.records import read_name

_TIME = "RFC 3339, a date, or epoch seconds."
_From = Annotated[str | None, Query(alias="from", description=_TIME)]
_To = Annotated[str | None, Query(alias="to", description=f"{_TIME} Not included.")]


def duration(text: str, name: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UserError(f"{name} {error}") from None
    if seconds <= 0:
        raise UserError(f"{name} must be longer than 0")
    return seconds


def route_name(route: str) -> str:
    try:
        return read_name(route, "route")
    except Refused as refusal:
        raise UserError(str(refusal)) from None


async def _route(route: Annotated[str, Query(examples=["contract-qa"])]) -> str:
    return route_name(route)


async def _any_route(
    request: Request, route: Annotated[str | None, Query(description="Only this route.")] = None
) -> str | None:
    """A route's old name leads to its current one, so that links outlive a rename."""
    settings: Settings = request.app.state.service.settings
    return settings.current_name(route_name(route)) if route else None


async def _labels(
    label: Annotated[list[str] | None, Query(description="Only the routes with this label, as in team=search.")] = None,
) -> dict[str, str]:
    return read_labels(label or [])


async def _span(request: Request, start: _From = None, end: _To = None) -> tuple[float, float]:
    now = request.app.state.service.clock()
    return read_window(None, start, end, now=now).bounds(now, default_length=None)


async def _asked_window(
    request: Request,
    start: _From = None,
    end: _To = None,
    window: Annotated[str | None, Query(description="How far back, such as 90m or 30d. Default 7d.")] = None,
    month: Annotated[str | None, Query(description="One whole month in UTC, such as 2027-01.")] = None,
) -> windows.Window:
    return read_window(window, start, end, month, now=request.app.state.service.clock())


AskedWindow = Annotated[windows.Window, Depends(_asked_window)]


async def _window(request: Request, asked: AskedWindow) -> tuple[float, float]:
    return asked.bounds(request.app.state.service.clock())


Route = Annotated[str, Depends(_route)]
AnyRoute = Annotated[str | None, Depends(_any_route)]
Labels = Annotated[dict[str, str], Depends(_labels)]
Span = Annotated[tuple[float, float], Depends(_span)]
Window = Annotated[tuple[float, float], Depends(_window)]
