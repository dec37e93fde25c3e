"""What only the full token may do."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from msgspec import Struct

from cachemeter import UserError
from cachemeter.reports import alerts as reports
from cachemeter.runtime.service import Service
from cachemeter.store import incidents, removal
from cachemeter.store.threads import in_thread
from cachemeter.web.openapi import returns
from cachemeter.web.parameters import Route, Span
from cachemeter.web.replies import json_reply


class Rebaselined(Struct):
    resolved: list[reports.AlertReport]


class Deleted(Struct):
    calls: int
    deleted: bool


def router(service: Service) -> APIRouter:
    api, store = APIRouter(prefix="/v1", tags=["Changing"]), service.store

    def check_known(route: str) -> None:
        with store.snapshot(service.clock()) as snapshot:
            if route not in snapshot.route_ids and route not in service.settings.routes:
                raise HTTPException(404, "there is no such route; `cachemeter report` lists them")

    @api.post("/rebaseline", responses=returns(Rebaselined))
    async def rebaseline(route: Route, reason: Annotated[str, Query(max_length=500)]) -> Response:
        """Say that a route was fixed or changed on purpose: its alerts resolve, and the rules see only newer calls."""
        if not reason.strip() or not reason.isprintable():
            raise UserError("reason must be a line of text that says what changed")
        await in_thread(check_known, route)
        ended = await in_thread(incidents.rebaseline, store.database, route, reason.strip(), service.clock())
        return json_reply(Rebaselined(reports.alerts(ended)))

    @api.delete("/calls", responses=returns(Deleted))
    async def delete_calls(request: Request, route: Route, span: Span, dry_run: bool = False) -> Response:
        """Take a route's calls, or those between two times, out of the calls, the totals and the alerts."""
        if not request.query_params.keys() <= {"route", "from", "to", "dry_run"}:  # a typo must not delete more
            raise UserError("deleting takes only route, from, to and dry_run")

        def delete() -> Deleted:
            now = service.clock()
            with store.snapshot(now) as snapshot:
                calls = removal.count_deletable(snapshot, route, *span)
            if calls and not dry_run:
                removal.delete_route(store.database, store.prices, route, *span, now)
                incidents.forget(store.database, route, *span, service.clock())
            return Deleted(calls, not dry_run)

        await in_thread(check_known, route)
        return json_reply(await in_thread(delete, timeout=None))

    return api
