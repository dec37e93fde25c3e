"""The path that gives a diagnosis."""

from fastapi import APIRouter, Response

from cachemeter.diagnosis import Diagnosis
from cachemeter.reports import diagnosis as reports
from cachemeter.runtime.service import Service
from cachemeter.web.openapi import returns
from cachemeter.web.parameters import ExactEdges, RouteName, WindowBounds
from cachemeter.web.reads import Reads


def router(service: Service, reads: Reads) -> APIRouter:
    api = APIRouter(prefix="/v1", tags=["Reading"])

    @api.get("/diagnosis", responses=returns(Diagnosis))
    async def get_diagnosis(route: RouteName, window: WindowBounds, edges: ExactEdges) -> Response:
        """Why the route's cache misses, and what each change would have saved."""
        return await reads.answer(
            lambda snapshot: reports.diagnosis(snapshot.with_exact_edges(route, edges), route, *window),
            heavy=True,
        )

    return api
