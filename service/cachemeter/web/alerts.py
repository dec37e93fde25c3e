"""The paths that list alerts, silences and failed deliveries."""

from fastapi import APIRouter, Response
from msgspec import Struct

from cachemeter.reports import alerts as reports
from cachemeter.runtime.service import Service
from cachemeter.store import Snapshot, incidents, outbox, silences
from cachemeter.times import WEEK, format_time
from cachemeter.web.openapi import returns
from cachemeter.web.parameters import AnyRoute
from cachemeter.web.reads import Reads

MAX_DELIVERIES = 200


class Alerts(Struct):
    alerts: list[reports.AlertReport]


class Silences(Struct):
    silences: list[reports.SilenceReport]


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


def router(service: Service, reads: Reads) -> APIRouter:
    api = APIRouter(prefix="/v1", tags=["Reading"])

    @api.get("/alerts", responses=returns(Alerts))
    async def get_alerts(route: AnyRoute) -> Response:
        """The open alerts, and those that resolved in the last 7 days."""

        def read(snapshot: Snapshot) -> Alerts:
            return Alerts(reports.alerts(incidents.load(snapshot.transaction, snapshot.now - WEEK, route)))

        return await reads.answer(read)

    @api.get("/silences", responses=returns(Silences))
    async def get_silences() -> Response:
        """The silences that have not ended."""

        def read(snapshot: Snapshot) -> Silences:
            current = silences.load(snapshot.transaction, snapshot.now).values()
            return Silences([reports.silence(silence) for silence in current])

        return await reads.answer(read)

    @api.get("/deliveries", responses=returns(Deliveries))
    async def get_deliveries() -> Response:
        """The latest notifications that a receiver refused for good, or that are being retried."""

        def read(snapshot: Snapshot) -> Deliveries:
            return Deliveries([_failed(delivery) for delivery in outbox.failed(snapshot.transaction, MAX_DELIVERIES)])

        return await reads.answer(read)

    return api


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
