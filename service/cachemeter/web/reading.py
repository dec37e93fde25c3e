"""Where the figures, alerts and diagnoses are read."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from cachemeter import reports
from cachemeter.diagnosis import Diagnosis
from cachemeter.runtime.service import Service
from cachemeter.store import Snapshot, Unavailable, incidents, outbox
from cachemeter.store.database import READERS
from cachemeter.times import WEEK, format_duration, format_time
from cachemeter.web.openapi import returns
from cachemeter.web.parameters import AnyRoute, Route, Window, duration
from cachemeter.web.replies import json_reply

MAX_DELIVERIES = 200
READ_TIME = 8  # seconds


class Routes(Struct):
    routes: list[reports.RouteFigures]


class History(Struct):
    steps: list[reports.StepFigures]


class Alerts(Struct):
    alerts: list[reports.AlertReport]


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


class FailedDelivery(Struct):
    channel: str
    alertname: str
    route: str
    alert_state: str
    state: outbox.DeliveryState
    attempts: int
    answer: str | None
    at: str  # when it was refused, or will be tried again


class Deliveries(Struct):
    deliveries: list[FailedDelivery]


def router(service: Service) -> APIRouter:
    api, settings = APIRouter(prefix="/v1", tags=["Reading"]), service.settings
    readers = ThreadPoolExecutor(READERS // 2, "api")  # the other connections stay free for alerting

    async def answer(ask: Callable[[Snapshot], object]) -> Response:
        def read() -> Response:
            with service.store.snapshot(service.clock()) as snapshot:
                return json_reply(ask(snapshot))

        try:
            return await asyncio.wait_for(asyncio.wrap_future(readers.submit(read)), READ_TIME)
        except TimeoutError:
            raise Unavailable("the database does not answer, or too much is being read at once") from None

    @api.get("/routes", responses=returns(Routes))
    async def get_routes(window: Window, route: AnyRoute, by: Literal["route", "model"] = "route") -> Response:
        """Each route's figures and verdict: losing routes first, worst first, then the rest by cost."""
        return await answer(lambda s: Routes(reports.routes(s, settings.alerts, *window, route, by == "model")))

    @api.get("/history", responses=returns(History))
    async def get_history(
        window: Window,
        route: AnyRoute,
        step: Annotated[str | None, Query(description="A multiple of 5m; by default, to suit the window.")] = None,
    ) -> Response:
        """The same figures, step by step."""
        seconds = duration(step, "step") if step else None
        return await answer(lambda s: History(reports.history(s, settings.alerts, route, *window, seconds)))

    @api.get("/diagnosis", responses=returns(Diagnosis))
    async def get_diagnosis(route: Route, window: Window) -> Response:
        """Why the route's cache misses, and what each change would have saved."""
        return await answer(lambda s: reports.diagnosis(s, route, *window))

    @api.get("/alerts", responses=returns(Alerts))
    async def get_alerts(route: AnyRoute) -> Response:
        """The open alerts, and those that resolved in the last 7 days."""
        return await answer(lambda s: Alerts(reports.alerts(incidents.load(s.transaction, s.now - WEEK, route))))

    @api.get("/route", responses=returns(RouteDetails))
    async def get_route(route: Route) -> Response:
        """What has been decided about a route: its target, labels, waiver and rebaselines."""
        return await answer(lambda s: _details(s, service, route))

    @api.get("/deliveries", responses=returns(Deliveries))
    async def get_deliveries() -> Response:
        """The latest notifications that a receiver refused for good, or that are being retried."""
        return await answer(lambda s: Deliveries([*map(_failed, outbox.troubled(s.transaction, MAX_DELIVERIES))]))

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


def _failed(delivery: outbox.Delivery) -> FailedDelivery:
    alert = delivery.notice.alert
    return FailedDelivery(
        delivery.notice.channel,
        alert.name,
        alert.route,
        alert.state,
        delivery.state,
        delivery.attempts,
        delivery.answer,
        format_time(delivery.due_at),
    )
