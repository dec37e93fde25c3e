"""Which routes have their calls read in an evaluation. In a small fleet that is every route that is sending."""

import math
from collections.abc import Collection, Sequence

from cachemeter.alerts.rule import RouteView
from cachemeter.economics.totals import Totals, Usage
from cachemeter.times import HOUR, MINUTE

TURN = 48  # routes that one evaluation reads from each queue
RECENT = 10 * MINUTE
# A route skips the queues when the lost share of its hit rate, times the root of its recent calls, reaches this.
URGENT_SCORE = 3.5
MAX_CALLS = 80  # that count towards the score, or a busy route would reach it with any wobble


def routes_to_read(routes: Sequence[RouteView], alerting: Collection[str], evaluation: int) -> set[str]:
    """Those that may be about to fire, and the next of each of three queues."""
    chosen: set[str] = set()
    followed: list[str] = []
    late: list[str] = []
    others: list[str] = []
    for route in routes:
        if route.state.unconfirmed:
            chosen.add(route.name)
        elif route.name in alerting:
            followed.append(route.name)
        elif (arrival := route.history.last_arrival) and arrival > route.now - HOUR:
            (late if route.sends_late else others).append(route.name)
            if _looks_broken(route):
                chosen.add(route.name)
    for queue in (followed, late, others):
        turns = math.ceil(len(queue) / TURN) or 1
        chosen.update(queue[evaluation % turns :: turns])
    return chosen


def _looks_broken(route: RouteView) -> bool:
    """By the totals alone: in tokens, and in calls, which no huge record can sway."""
    recent = _added(route.within(RECENT))
    if not recent.requests:
        return False
    rates = zip(_hit_rates(recent), _hit_rates(_added(route.week)), strict=True)
    lost = max((1 - now / usual for now, usual in rates if usual), default=0)
    return lost * math.sqrt(min(recent.requests, MAX_CALLS)) >= URGENT_SCORE


def _added(usage: Usage) -> Totals:
    return sum(usage.values(), Totals())


def _hit_rates(totals: Totals) -> tuple[float, float]:
    return totals.read / (totals.uncached + totals.write + totals.read or 1), totals.hits / (totals.requests or 1)
