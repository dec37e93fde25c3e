"""The savings of the last 7 days, from the examinations that the service has stored, and which of those are due."""

from contextlib import suppress

import msgspec

from cachemeter import __version__
from cachemeter.economics.figures import figures
from cachemeter.reports.labels import LabelFilter
from cachemeter.reports.savings import RouteExamination, Savings, examine, rank, spend_by_route
from cachemeter.store import Snapshot
from cachemeter.store import savings as stored
from cachemeter.store.snapshot import FOREVER
from cachemeter.times import DAY, MINUTE, WEEK, floor
from cachemeter.usage.call import OTHER

# How far a route's calls or cost have moved since it was examined, as a share of its totals at that time.
DUE_DRIFT = 0.02
MISLEADING_DRIFT = 0.5  # from here on, having found nothing is no longer evidence
LESSER_DRIFT_WAITS = 15 * MINUTE


class StoredExamination(msgspec.Struct):
    """With the route's totals from the day `counted_from` on, by which new calls, deletions and new prices show."""

    examination: RouteExamination
    counted_from: int
    requests: int
    input_cost_usd: float
    version: str = ""


_decode = msgspec.json.Decoder(StoredExamination).decode


def examine_to_store(snapshot: Snapshot, route: str) -> str:
    return _encode(snapshot, route, examine(snapshot, route, snapshot.now - WEEK, FOREVER))


def failure_to_store(snapshot: Snapshot, route: str) -> str:
    return _encode(snapshot, route, RouteExamination(snapshot.now, failed=True))


def _encode(snapshot: Snapshot, route: str, found: RouteExamination) -> str:
    counted_from = floor(snapshot.now - WEEK, DAY)
    totals = figures(snapshot.usage(counted_from, FOREVER, route).get(route, {}))
    result = StoredExamination(found, counted_from, totals.requests, totals.input_cost_usd or 0, __version__)
    return msgspec.json.encode(result).decode()


class StoredSavings:
    """The list as it stands in one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._start = snapshot.now - WEEK
        self._stored: dict[str, StoredExamination] = {}
        for route, result in stored.load(snapshot.transaction).items():
            with suppress(msgspec.ValidationError):  # another version wrote it, so it is examined again
                self._stored[route] = _decode(result)
        self._drifts: dict[str, float] = {}

    @property
    def routes(self) -> int:
        return len(self._snapshot.usage(self._start))

    def ranked(self, only_route: str | None = None, labels: LabelFilter | None = None) -> Savings:
        spending = spend_by_route(self._snapshot, self._start, FOREVER, only_route, labels)
        examined = {
            route: found.examination
            for route in spending
            if (found := self._stored.get(route)) and self._still_holds(route, found)
        }
        return rank(self._snapshot, self._start, FOREVER, spending, examined)

    def due(self) -> list[str]:
        """The routes to examine: the pending ones by spend, and then the rest by how long they have waited.

        The wait is weighted by the root of the spend, so that costly routes come round sooner and none starves.
        """
        spending = spend_by_route(self._snapshot, self._start, FOREVER)
        spending.pop(OTHER, None)
        pending, changed = [], {}
        for route, spent in spending.items():
            found = self._stored.get(route)
            if not (found and self._still_holds(route, found)):
                pending.append(route)
            elif self._is_due(route, found):
                changed[route] = (self._snapshot.now - found.examination.examined_at) * spent.effective_tokens**0.5
        return pending + sorted(changed, key=changed.__getitem__, reverse=True)

    def _still_holds(self, route: str, found: StoredExamination) -> bool:
        """A change that was found stays listed, with its date, until it is replaced. An all-clear lapses."""
        if found.examination.examined_at < self._start:
            return False
        return bool(found.examination.best) or found.examination.failed or self._drift(route, found) < MISLEADING_DRIFT

    def _is_due(self, route: str, found: StoredExamination) -> bool:
        age, drift = self._snapshot.now - found.examination.examined_at, self._drift(route, found)
        if found.version != __version__ or not 0 <= age < DAY:
            return True
        if found.examination.failed:
            return age >= LESSER_DRIFT_WAITS
        return drift >= DUE_DRIFT or (drift > 0 and age >= LESSER_DRIFT_WAITS)

    def _drift(self, route: str, found: StoredExamination) -> float:
        if route not in self._drifts:
            now = figures(self._snapshot.usage(found.counted_from).get(route, {}))
            calls, cost = abs(now.requests - found.requests), abs((now.input_cost_usd or 0) - found.input_cost_usd)
            self._drifts[route] = max(
                calls / max(found.requests, 1), round(cost / (found.input_cost_usd or cost or 1), 9)
            )
        return self._drifts[route]
