"""The paths that give figures: by route, by step, and of one route in full."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from cachemeter.reports.labels import label_values
from cachemeter.reports.route import RouteDetails, route_details
from cachemeter.reports.routes import RouteTable, as_json, routes
from cachemeter.reports.steps import StepFigures, steps
from cachemeter.reports.window import read_duration
from cachemeter.runtime.service import Service
from cachemeter.store import Snapshot
from cachemeter.times import DAY
from cachemeter.web.openapi import returns
from cachemeter.web.parameters import AnyRoute, ChosenLabels, ExactEdges, RouteName, WindowBounds
from cachemeter.web.reads import Reads

LONGEST_LIGHT_WINDOW = 35 * DAY  # for all routes at once


class Steps(Struct):
    steps: list[StepFigures]


class Fleet(Struct):
    routes: int  # of which calls have ever been stored
    labels: dict[str, list[str]]


def router(service: Service, reads: Reads) -> APIRouter:
    api = APIRouter(prefix="/v1", tags=["Reading"])

    @api.get("/routes", responses=returns(RouteTable))
    async def get_routes(
        window: WindowBounds,
        route: AnyRoute,
        labels: ChosenLabels,
        by: Annotated[str, Query(description="route, model, or a label such as team.")] = "route",
    ) -> Response:
        """Each route's figures and verdict, and their total. Losing routes come first, then the rest by cost."""

        def read(snapshot: Snapshot) -> object:
            return as_json(routes(snapshot, *window, route=route, by=by, labels=labels), by)

        length = min(window.end, service.clock()) - window.start
        return await reads.answer(read, heavy=not route and length > LONGEST_LIGHT_WINDOW)

    @api.get("/history", responses=returns(Steps))
    async def get_history(
        window: WindowBounds,
        route: AnyRoute,
        step: Annotated[str | None, Query(description="A multiple of 5m; by default, to suit the window.")] = None,
    ) -> Response:
        """The same figures, step by step."""
        seconds = read_duration(step, "step") if step else None
        return await reads.answer(lambda snapshot: Steps(steps(snapshot, route, *window, seconds)), heavy=not route)

    @api.get("/route", responses=returns(RouteDetails))
    async def get_route(route: RouteName, window: WindowBounds, edges: ExactEdges) -> Response:
        """One route: what has been decided about it, and its figures by model, step and release."""
        current = service.settings.current_name(route)
        return await reads.answer(
            lambda snapshot: route_details(snapshot.with_exact_edges(current, edges), current, *window)
        )

    @api.get("/fleet", responses=returns(Fleet))
    async def get_fleet() -> Response:
        """How many routes there are, and the values of each label that routes can be chosen or added up by."""
        return await reads.answer(lambda snapshot: Fleet(len(snapshot.routes), label_values(snapshot.settings)))

    return api
