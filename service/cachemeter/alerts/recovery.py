"""When an open `CacheRegression` is over: the test for a fall, run the other way round."""

from collections.abc import Sequence
from typing import NamedTuple

from cachemeter.alerts import cusum
from cachemeter.alerts.alert import Alert, Fall
from cachemeter.alerts.rule import RouteView
from cachemeter.alerts.sampling import LONG_WINDOW, SHORT_WINDOW, SLOT, WINDOW, Slot, latest_slots
from cachemeter.times import HOUR

THRESHOLD = 12
# A fault that takes only some of the calls, or that has come back, has lulls which look like a fix.
INTERMITTENT_THRESHOLD = 50
RELAPSE_WITHIN = 6 * HOUR  # of an earlier fall
SETBACK_MARGIN = 3  # times the evidence that the fault has shown it can undo


class Recovery(NamedTuple):
    progress: float  # the evidence, as a share of what resolves the alert
    since: float
    setback: float


def recovery_of(route: RouteView, alert: Alert, fall: Fall, stretch: Sequence[Slot]) -> Recovery:
    """`stretch` is the latest slots, from the start of the fault at the earliest."""
    needed = max(_threshold(route, alert, fall), SETBACK_MARGIN * fall.setback)
    test = cusum.recovery(stretch, fall.group, fall.baseline, fall.hit_rate, needed)
    if len(stretch) == WINDOW and test.onset < stretch[SHORT_WINDOW].start and test.evidence < needed:
        stretch = latest_slots(route.history, route.now, LONG_WINDOW, alert.since)
        test = cusum.recovery(stretch, fall.group, fall.baseline, fall.hit_rate, needed)
        # Where the usual hit rate is low, each call says so little that no window could hold all the evidence.
        if len(stretch) == LONG_WINDOW and test.evidence and test.onset < stretch[WINDOW].start:
            needed = min(needed, THRESHOLD)
    return Recovery(test.evidence / needed, test.onset, max(fall.setback, test.setback))


def _threshold(route: RouteView, alert: Alert, fall: Fall) -> float:
    partial = fall.hit_rate > fall.baseline.hit_rate / 2
    relapse = any(alert.since - RELAPSE_WITHIN < dip.start < alert.since - SLOT for dip in route.state.dips)
    return INTERMITTENT_THRESHOLD if partial or relapse else THRESHOLD
