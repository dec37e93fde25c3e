"""The path that lists what to fix first."""

from functools import partial

from fastapi import APIRouter, Response

from cachemeter.reports.savings import Savings, savings
from cachemeter.reports.stored_savings import StoredSavings
from cachemeter.runtime.service import Service
from cachemeter.store import Snapshot
from cachemeter.times import MINUTE, WEEK
from cachemeter.web.openapi import returns
from cachemeter.web.parameters import AnyRoute, AskedWindow, ChosenLabels
from cachemeter.web.reads import Reads
from cachemeter.web.replies import json_reply

TIME_LIMIT = 4  # seconds of examining routes for one reader
MAX_ROUTES_AWAITED = 200  # a larger fleet always has routes that are due, so its readers get the list as it stands


def router(service: Service, reads: Reads) -> APIRouter:
    api = APIRouter(prefix="/v1", tags=["Reading"])

    @api.get("/savings", responses=returns(Savings))
    async def get_savings(window: AskedWindow, route: AnyRoute, labels: ChosenLabels) -> Response:
        """Each route's best change, largest first. The last 7 days are kept ready; another window takes seconds."""
        now = service.clock()
        start, end = window.bounds(now)
        if window.end or abs(now - WEEK - start) > MINUTE:
            examine = partial(savings, start=start, end=end, route=route, labels=labels, time_limit=TIME_LIMIT)
            return await reads.answer(examine, heavy=True)

        def read(snapshot: Snapshot) -> tuple[Savings, bool]:
            stored = StoredSavings(snapshot)
            return stored.ranked(route, labels), stored.routes <= MAX_ROUTES_AWAITED and bool(stored.due())

        listed, worth_waiting = await reads.run(read)
        if worth_waiting:
            await service.savings.catch_up(TIME_LIMIT)
            listed = await reads.run(lambda snapshot: StoredSavings(snapshot).ranked(route, labels))
        return json_reply(listed)

    return api
