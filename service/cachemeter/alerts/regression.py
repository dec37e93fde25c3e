"""`CacheRegression`: the hit rate of a route, of one of its releases or of its large calls has fallen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from cachemeter.alerts import cusum, routine
from cachemeter.alerts.alert import Alert, Baseline, Fall, Group
from cachemeter.alerts.baseline import WHOLE_ROUTE, baseline_before, baselines, groups_to_test, measure
from cachemeter.alerts.excess import describe_fall, excess_in
from cachemeter.alerts.recovery import recovery_of
from cachemeter.alerts.rule import BaselineCache, Breach, Resolution, RouteView, Rule
from cachemeter.alerts.sampling import (
    LONG_WINDOW,
    SHORT_WINDOW,
    SLOT,
    WINDOW,
    Slot,
    calls_in,
    calls_since,
    latest_slots,
    missed,
    share_of_calls,
)
from cachemeter.economics.figures import figures
from cachemeter.economics.totals import usage_of
from cachemeter.times import DAY, HOUR, MINUTE, WEEK
from cachemeter.words import counted, percent

LATEST_ARRIVAL = 7 * HOUR  # a fault whose last call is older than this is history
SCREENING_THRESHOLD = cusum.THRESHOLD / 8  # of the evidence in the short window
SCREEN_EVERY = 4 * SLOT  # from below that, the evidence cannot reach the threshold sooner
FOLLOW_EVERY = 2 * MINUTE  # an open alert, once it is no longer new


class Suspect(NamedTuple):
    """A group of calls whose evidence of a fall has reached the threshold."""

    group: Group
    baseline: Baseline
    onset: int


def _judge(route: RouteView, alert: Alert | None) -> Breach | Resolution | None:
    if alert is None:
        return _detect(route)
    if route.now - alert.starts_at >= WEEK:
        return Resolution("it has lasted 7 days, and is now the route's normal")
    outcome = _follow(route, alert)
    if isinstance(outcome, Resolution) and (other := _detect(route, alerting=True)):
        return replace(other, since=alert.since, cost_usd=alert.cost_usd)  # such as the next release, no better
    return outcome


def _detect(route: RouteView, alerting: bool = False) -> Breach | None:
    if route.history.last_call_at < route.now - LATEST_ARRIVAL:
        return None
    measured = baselines(route)
    if not measured or not (alerting or REGRESSION.name in route.state.unconfirmed or _needs_test(route, measured)):
        return None
    usual = measured.baselines
    slots = latest_slots(route.history, route.now, WINDOW)
    suspect = _suspect(slots, usual)
    if suspect and len(slots) == WINDOW and suspect.onset < slots[2 * SHORT_WINDOW].start:
        slots = latest_slots(route.history, route.now, LONG_WINDOW)
        suspect = _suspect(slots, usual)
    if not suspect:
        return None

    release = _release_to_blame(slots, suspect)
    fallen = calls_since(slots, suspect.group, suspect.onset)
    route.state.dips = routine.remember(route.state.dips, fallen, release)
    unexplained = routine.without_routine(slots, route.state.dips)
    if not (suspect := _suspect(unexplained, usual)):
        return None
    onset = _first_of_the_misses(unexplained, suspect)
    stretch = [slot for slot in slots if slot.start >= onset]
    baseline = baseline_before(route.history, onset, suspect.group, suspect.baseline)
    breach = describe_fall(route, slots, stretch, suspect.group, baseline, release)
    return breach if breach and breach.usd_per_day else None


def _needs_test(route: RouteView, measured: BaselineCache) -> bool:
    """A cheap look at the last few minutes, which is all that a healthy route usually needs."""
    now, last_call_at = route.now, route.history.last_call_at
    if 0 <= now - measured.screened_at < SCREEN_EVERY and 0 <= last_call_at - measured.screened_up_to < SCREEN_EVERY:
        return False
    slots = latest_slots(route.history, now, SHORT_WINDOW)
    for group, baseline in groups_to_test(slots, measured.baselines).items():
        if cusum.fall(slots, group, baseline, excuse_cold_calls=False).evidence >= SCREENING_THRESHOLD:
            return True
    measured.screened_at, measured.screened_up_to = now, last_call_at
    return False


def _suspect(slots: Sequence[Slot], usual: dict[Group, Baseline]) -> Suspect | None:
    """The first group whose evidence reaches the threshold, and that still has calls."""
    for group, baseline in groups_to_test(slots, usual).items():
        test = cusum.fall(slots, group, baseline)
        if test.evidence >= cusum.THRESHOLD and not _gone_since(slots, group, share_of_calls(slots, group)):
            return Suspect(group, baseline, test.onset)
    return None


def _first_of_the_misses(slots: Sequence[Slot], suspect: Suspect) -> int:
    """The test passes over a release's first minutes. If it has never hit, they are a part of the fault."""
    earlier = [slot for slot in slots if slot.start < suspect.onset and calls_in(slot, suspect.group)]
    never_hit = all(map(missed, calls_since(earlier, suspect.group, 0)))
    return earlier[0].start if suspect.group.release and earlier and never_hit else suspect.onset


def _release_to_blame(slots: Sequence[Slot], suspect: Suspect) -> str | None:
    """The release of most of the misses, unless it had been working for a while before them."""
    if suspect.group.release is not None:
        return suspect.group.release
    earlier = [call for slot in slots if slot.start < suspect.onset for call in slot.calls]
    missing = Counter(call.release for call in calls_since(slots, suspect.group, suspect.onset) if missed(call))
    if not earlier or not missing:
        return None
    release = missing.most_common(1)[0][0]
    working = [slot for slot in slots if slot.start < suspect.onset and calls_in(slot, Group(release))]
    is_new = len(working) < SHORT_WINDOW / 2 and any(call.release != release for call in earlier)
    return release if is_new else None


def _follow(route: RouteView, alert: Alert) -> Breach | Resolution | None:
    """Resolves an open alert, or brings its figures up to date."""
    if not route.week:
        return Resolution("it has no calls left to judge")
    alert = alert if alert.fall else _with_its_fall(route, alert)
    fall = alert.fall
    if fall is None or not _is_due(route, alert, fall):
        return None
    slots = latest_slots(route.history, route.now, WINDOW)
    stretch = [slot for slot in slots if slot.start + SLOT > alert.since]
    recovery = recovery_of(route, alert, fall, stretch)
    recovered = calls_since(stretch, fall.group, recovery.since)
    rate = percent(figures(usage_of(recovered)).token_hit_rate)
    if recovery.progress >= 1:
        return Resolution(f"its token hit rate is back at {rate}", until=max(recovery.since, alert.since + SLOT))
    if gone_since := _gone_since(slots, fall.group, fall.share_of_calls):
        calls = f"calls of release {fall.group.release}" if fall.group.release else "large calls"
        return Resolution(f"it no longer has {calls}", until=gone_since)

    faulty = [slot for slot in stretch if not recovery.progress or slot.start < recovery.since]
    breach = describe_fall(route, slots, faulty, fall.group, fall.baseline, alert.release)
    if breach is None:
        return None
    if route.now - alert.starts_at < DAY:
        route.state.dips = routine.remember(route.state.dips, calls_since(faulty, fall.group, 0), alert.release)
    else:  # a job's alert resolves before its next run, even on a route that is idle at night
        route.state.dips = [dip for dip in route.state.dips if dip.end < alert.since]
    if recovery.progress >= 1 / 4:
        breach.summary += f" It is recovering: its last {counted(len(recovered), 'call')} had a hit rate of {rate}."
    if breach.fall:
        breach.fall.share_of_calls = fall.share_of_calls  # the last few calls of a withdrawn release would raise it
        breach.fall.setback = recovery.setback
    cost = (alert.cost_usd or 0) + excess_in(stretch, fall.group, fall.baseline, after=fall.last_call_at)
    return replace(breach, since=alert.since, cost_usd=cost)


def _is_due(route: RouteView, alert: Alert, fall: Fall) -> bool:
    """Reading the calls is the dear part, and the older an alert is, the less each half minute changes it."""
    if REGRESSION.name in route.state.unconfirmed:
        return True
    pause = min((route.now - alert.starts_at) / 10, FOLLOW_EVERY)
    return fall.last_call_at != route.history.last_call_at and abs(route.now - fall.last_call_at) >= pause


def _with_its_fall(route: RouteView, alert: Alert) -> Alert:
    """An alert that release 0.1.0 stored has neither its baseline nor its start, so both are found again."""
    baseline = measure(route.history, alert.starts_at).get(WHOLE_ROUTE)
    if not baseline or not baseline.hit_rate:
        return alert
    test = cusum.fall(latest_slots(route.history, alert.starts_at, WINDOW), WHOLE_ROUTE, baseline)
    since = test.onset if test.evidence else alert.since
    fall = Fall(WHOLE_ROUTE, baseline_before(route.history, since, WHOLE_ROUTE, baseline), 0, 1, since)
    return structs.replace(alert, since=since, fall=fall)


def _gone_since(slots: Sequence[Slot], group: Group, share: float) -> float | None:
    """When the group's last call was, if the route has since had so many that more would have been among them."""
    others = 0
    for slot in reversed(slots):
        if calls_in(slot, group):
            return slot.start + SLOT if others * share >= cusum.THRESHOLD else None
        others += len(slot.calls)
    return slots[0].start if others else None


REGRESSION = Rule("CacheRegression", _judge, reads_calls=True)
