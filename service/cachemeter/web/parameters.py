"""The query parameters that several paths share."""

from typing import Annotated

from fastapi import Depends, Query, Request

from cachemeter import UserError
from cachemeter.store.snapshot import FOREVER
from cachemeter.times import WEEK, parse_duration, parse_time
from cachemeter.usage.call import Refused
from cachemeter.usage.records import read_name

_TIME = "RFC 3339, a date, or epoch seconds."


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
    route: Annotated[str | None, Query(description="Only this route.")] = None,
) -> str | None:
    return route_name(route) if route else None


async def _span(
    start: Annotated[str | None, Query(alias="from", description=_TIME)] = None,
    end: Annotated[str | None, Query(alias="to", description=f"{_TIME} Not included.")] = None,
) -> tuple[float, float]:
    span = 0 if start is None else _moment(start, "from"), FOREVER if end is None else _moment(end, "to")
    if span[0] >= span[1]:
        raise UserError("from must be before to")
    return span


async def _window(
    request: Request,
    span: Annotated[tuple[float, float], Depends(_span)],
    window: Annotated[str | None, Query(description="How far back, such as 90m or 30d. Default 7d.")] = None,
) -> tuple[float, float]:
    start, end = span
    if start and window:
        raise UserError("give either window or from, not both")
    length = duration(window, "window") if window else WEEK
    return start or max(min(end, request.app.state.service.clock()) - length, 0), end


def _moment(text: str, name: str) -> float:
    try:
        return parse_time(text)
    except ValueError as error:
        raise UserError(f"{name} {error}; in a URL, write + as %2B") from None


Route = Annotated[str, Depends(_route)]
AnyRoute = Annotated[str | None, Depends(_any_route)]
Span = Annotated[tuple[float, float], Depends(_span)]
Window = Annotated[tuple[float, float], Depends(_window)]
