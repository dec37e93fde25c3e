"""Where the figures are read."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from cachemeter.reports import routes as reports
from cachemeter.runtime.service import Service
from cachemeter.store import Snapshot, incidents
from cachemeter.times import format_duration, format_time
from cachemeter.web.openapi import returns
from cachemeter.web.parameters import AnyRoute, Route, Window, duration
from cachemeter.web.reads import Reads


class Routes(Struct):
    routes: list[reports.RouteFigures]


class History(Struct):
    steps: list[reports.StepFigures]


class WaiverReport(Struct):
    reason: str
    owner: str
    until: str
    active: bool


class Rebaseline(Struct):
    at: str
    reason: str


class RouteDetails(Struct):
    route: str
    last_seen: str | None
    target_hit_rate: float | None
    max_silence: str | None
    labels: dict[str, str]
    waiver: WaiverReport | None
    rebaselines: list[Rebaseline]


def router(service: Service, reads: Reads) -> APIRouter:
    api, settings = APIRouter(prefix="/v1", tags=["Reading"]), service.settings

    @api.get("/routes", responses=returns(Routes))
    async def get_routes(window: Window, route: AnyRoute, by: Literal["route", "model"] = "route") -> Response:
        """Each route's figures and verdict: losing routes first, worst first, then the rest by cost."""
        return await reads.answer(lambda s: Routes(reports.routes(s, settings.alerts, *window, route, by == "model")))

    @api.get("/history", responses=returns(History))
    async def get_history(
        window: Window,
        route: AnyRoute,
        step: Annotated[str | None, Query(description="A multiple of 5m; by default, to suit the window.")] = None,
    ) -> Response:
        """The same figures, step by step."""
        seconds = duration(step, "step") if step else None
        return await reads.answer(lambda s: History(reports.history(s, settings.alerts, route, *window, seconds)))

    @api.get("/route", responses=returns(RouteDetails))
    async def get_route(route: Route) -> Response:
        """What has been decided about a route: its target, labels, waiver and rebaselines."""
        return await reads.answer(lambda s: _details(s, service, route))

    return api


def _details(snapshot: Snapshot, service: Service, route: str) -> RouteDetails:
    own, seen = service.settings.route(route), snapshot.last_arrivals.get(route)
    waiver = own.waiver
    return RouteDetails(
        route,
        format_time(seen) if seen else None,
        own.target_hit_rate,
        format_duration(own.max_silence) if own.max_silence else None,
        own.labels,
        WaiverReport(waiver.reason, waiver.owner, str(waiver.until), waiver.holds_at(snapshot.now)) if waiver else None,
        [Rebaseline(format_time(at), why) for at, why in incidents.load_rebaselines(snapshot.transaction, route)],
    )
