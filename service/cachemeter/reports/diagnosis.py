"""The diagnosis of a route's stored calls."""

from cachemeter.diagnosis import MAX_CALLS, Diagnosis, diagnose
from cachemeter.economics.totals import requests_in
from cachemeter.store import Snapshot
from cachemeter.times import DAY, ceil, floor

CONTEXT_CALLS = 2000


def diagnosis(
    snapshot: Snapshot, route: str, start: float, end: float, finished: bool = False, limit: int = MAX_CALLS
) -> Diagnosis:
    """`finished` history, such as a file, has no writes that may still be read."""
    grain = snapshot.grain_at(start)
    if not finished and snapshot.calls(route, start, ceil(start, grain), 1):
        start = floor(start, grain)  # as the window's figures do, so that the two agree
    calls = snapshot.calls(route, start, end, limit)
    context = snapshot.calls(route, calls[0].at - DAY, calls[0].at, CONTEXT_CALLS) if calls else []
    held = len(calls)
    if held == limit or start < snapshot.pruned_before:
        held = max(held, requests_in(snapshot.usage(start, end, route).get(route, {})))
    return diagnose(calls, None if finished else min(snapshot.now, end), window_requests=held, context=context)
