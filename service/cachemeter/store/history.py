"""A route's past as the rules see it, read from the database."""

from collections.abc import Iterable
from functools import cached_property

from sqlalchemy import func, select

from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import Usage, plus, usage_of
from cachemeter.store.schema import rebaselines
from cachemeter.store.snapshot import Snapshot
from cachemeter.times import BUCKET, WEEK, ceil

_EDGE_CALLS = 50_000


class StoredHistory:
    """Routes ask for the same few windows, and the snapshot reads each window once for all of them."""

    def __init__(self, snapshot: Snapshot, route: str, first_at: float, rebaselined_at: float) -> None:
        self._snapshot = snapshot
        self._route = route
        self._rebaselined_at = rebaselined_at
        self.first_at = max(min(first_at, snapshot.first_arrivals.get(route, first_at)), rebaselined_at)
        self.last_arrival = snapshot.last_arrivals.get(route)

    def since(self, moment: float) -> Usage:
        if moment < ceil(self._rebaselined_at, BUCKET):
            return self._since_rebaseline
        return self._snapshot.usage(moment).get(self._route, {})

    def calls(self, start: float, end: float, limit: int) -> list[PricedCall]:
        return self._snapshot.calls(self._route, max(start, self._rebaselined_at), end, limit)

    @cached_property
    def _since_rebaseline(self) -> Usage:
        edge = ceil(self._rebaselined_at, BUCKET)  # the bucket before it also holds older calls
        whole_buckets = self._snapshot.usage(edge, route=self._route).get(self._route, {})
        return plus(whole_buckets, usage_of(self.calls(0, edge, _EDGE_CALLS)))


def histories(snapshot: Snapshot, also: Iterable[str]) -> dict[str, StoredHistory]:
    """Of every route with calls this week, and of those in `also`."""
    latest = select(rebaselines.c.route, func.max(rebaselines.c.at)).group_by(rebaselines.c.route)
    rebaselined = dict(snapshot.transaction.rows(latest))
    firsts = snapshot.first_calls(snapshot.now - 5 * WEEK)  # imported calls are older than their arrival
    return {
        route: StoredHistory(snapshot, route, firsts.get(route, snapshot.now), rebaselined.get(route, 0))
        for route in [*snapshot.usage(snapshot.now - WEEK), *also]
    }
