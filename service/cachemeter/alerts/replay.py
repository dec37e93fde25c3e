"""Runs the real rules over past calls, on the calls' own clock."""

from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter

from cachemeter.alerts.alert import Alert, Watch
from cachemeter.alerts.machine import evaluate
from cachemeter.alerts.regression import SPANS
from cachemeter.config import Settings
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import Totals, Usage, minus
from cachemeter.times import BUCKET, HOUR, ceil, floor

_AT = attrgetter("at")


class PastHistory:
    """A route's calls so far, in the same five-minute buckets that the database would hold."""

    def __init__(self) -> None:
        self.first_at = 0.0
        self.last_arrival: float | None = None
        self._calls: list[PricedCall] = []
        self._total: Usage = {}
        # For each bucket with calls: its latest call, and the total before it.
        self._newest: list[float] = []
        self._before: list[Usage] = []
        self._windows: dict[int, Usage] = {}

    def add(self, call: PricedCall) -> None:
        if self._newest and floor(call.at, BUCKET) <= self._newest[-1]:
            self._newest[-1] = call.at
        else:
            self._newest.append(call.at)
            self._before.append({rates: totals + Totals() for rates, totals in self._total.items()})
            del self._calls[: max(bisect_left(self._calls, call.at - SPANS[-1] - HOUR, key=_AT) - 200, 0)]
        (self._total.get(call.rates) or self._total.setdefault(call.rates, Totals())).count(call)
        self._calls.append(call)
        self._windows.clear()
        self.first_at = self.first_at or call.at
        self.last_arrival = call.at

    def since(self, moment: float) -> Usage:
        first = bisect_left(self._newest, moment)
        if first not in self._windows:
            self._windows[first] = minus(self._total, self._before[first]) if first < len(self._before) else {}
        return self._windows[first]

    def calls(self, start: float, end: float, limit: int) -> list[PricedCall]:
        first, last = (bisect_left(self._calls, moment, key=_AT) for moment in (start, end))
        return self._calls[max(first, last - limit) : last]


class Replay:
    """One route. Routes do not affect each other, so each is replayed on its own."""

    def __init__(self, route: str, settings: Settings, start: float) -> None:
        self._settings = settings
        self._histories = {route: PastHistory()}
        self._history = self._histories[route]
        self._watch = Watch()
        self._alerts: dict[tuple[str, float], Alert] = {}
        self._tick = start + settings.evaluate_every  # the next evaluation
        self._evaluated_at = start

    def run(self, calls: Iterable[PricedCall], end: float) -> list[Alert]:
        """`calls` come oldest first. The alerts are as they stand two evaluations after `end`."""
        for call in calls:
            self._advance(call.at)
            self._history.add(call)
        self._advance(end + 2 * self._settings.evaluate_every)
        return list(self._alerts.values())

    def _advance(self, until: float) -> None:
        every = self._settings.evaluate_every
        while self._tick <= until:
            now = self._tick
            self._tick += every
            # With no new call and nothing pending, the windows change only as buckets age out.
            idle = (self._history.last_arrival or 0) < self._evaluated_at and not self._watch.pending
            if idle and now <= ceil(self._evaluated_at, BUCKET):
                continue
            self._watch.evaluated_at = now - every  # a turn that was skipped is no outage
            open_alerts = [alert for alert in self._alerts.values() if alert.ends_at is None]
            outcome = evaluate(self._histories, open_alerts, self._watch, self._settings, now)
            self._watch, self._evaluated_at = outcome.watch, now
            self._alerts |= {(alert.name, alert.starts_at): alert for alert in outcome.changed}
