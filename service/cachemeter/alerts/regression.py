"""`CacheRegression`: the hit rate of a route, of one of its releases or of its large calls has fallen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cachemeter.alerts import cusum, routine
from cachemeter.alerts.alert import Alert, Baseline, Fall, Group
from cachemeter.alerts.baseline import WHOLE_ROUTE, baselines, groups_to_test, measure
from cachemeter.alerts.excess import describe_fall, excess_in
from cachemeter.alerts.rule import BaselineCache, Finding, Resolution, RouteView, Rule
from cachemeter.alerts.sampling import SLOT, Slot, calls_in, latest_slots, missed, share_of_calls
from cachemeter.economics.figures import figures
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import usage_of
from cachemeter.times import DAY, HOUR, WEEK
from cachemeter.words import counted, percent

LATEST_ARRIVAL = 7 * HOUR  # a fault whose last call is older than this is history
RELAPSE_WITHIN = 6 * HOUR  # of an earlier fall

# How many slots are read: at first, once those look doubtful, and to find the onset of a fault that arrived late.
GLANCE, HORIZON, FAR_HORIZON = 20, 160, 960
DOUBTFUL = cusum.THRESHOLD / 8
CALM_FOR = 4 * SLOT  # from below doubtful, the evidence cannot reach the threshold sooner


class Suspect(NamedTuple):
    group: Group
    baseline: Baseline
    run: cusum.Run


def _judge(route: RouteView, alert: Alert | None) -> Finding | Resolution | None:
    if alert is None:
        return _detect(route)
    if route.now - alert.starts_at >= WEEK:
        return Resolution("it has lasted 7 days, and is now the route's normal")
    outcome = _follow(route, alert)
    if isinstance(outcome, Resolution) and (other := _detect(route, alerting=True)):
        return replace(other, since=alert.since, cost_usd=alert.cost_usd)  # such as the next release, no better
    return outcome


def _detect(route: RouteView, alerting: bool = False) -> Finding | None:
    if route.history.last_call_at < route.now - LATEST_ARRIVAL:
        return None
    measured = baselines(route)
    if not measured or not (alerting or REGRESSION.name in route.state.unconfirmed or _in_doubt(route, measured)):
        return None
    usual = measured.baselines
    slots = latest_slots(route.history, route.now, HORIZON)
    suspect = _suspect(slots, usual)
    if suspect and len(slots) == HORIZON and suspect.run.onset < slots[2 * GLANCE].start:
        slots = latest_slots(route.history, route.now, FAR_HORIZON)
        suspect = _suspect(slots, usual)
    if not suspect:
        return None

    release = _release_to_blame(slots, suspect)
    fallen = _calls_since(slots, suspect.group, suspect.run.onset)
    route.state.dips = routine.remember(route.state.dips, fallen, release)
    unexplained = routine.without_routine(slots, route.state.dips)
    if not (suspect := _suspect(unexplained, usual)):
        return None
    stretch = [slot for slot in slots if slot.start >= suspect.run.onset]
    finding = describe_fall(route, slots, stretch, suspect.group, suspect.baseline, release)
    return finding if finding and finding.usd_per_day else None


def _in_doubt(route: RouteView, measured: BaselineCache) -> bool:
    """A cheap look at the last few minutes, which is all that a healthy route usually needs."""
    clocks = route.now, route.history.last_call_at
    if all(0 <= now - then < CALM_FOR for now, then in zip(clocks, measured.calm_at, strict=True)):
        return False
    slots = latest_slots(route.history, route.now, GLANCE)
    for group, baseline in groups_to_test(slots, measured.baselines).items():
        if cusum.fall(slots, group, baseline, excuse_cold_calls=False).evidence >= DOUBTFUL:
            return True
    measured.calm_at = clocks
    return False


def _suspect(slots: Sequence[Slot], usual: dict[Group, Baseline]) -> Suspect | None:
    """The first group whose evidence reaches the threshold, and that still has calls."""
    for group, baseline in groups_to_test(slots, usual).items():
        run = cusum.fall(slots, group, baseline)
        if run.evidence >= cusum.THRESHOLD and not _gone_since(slots, group, share_of_calls(slots, group)):
            return Suspect(group, baseline, run)
    return None


def _release_to_blame(slots: Sequence[Slot], suspect: Suspect) -> str | None:
    """The release of most of the misses, unless it had been working for a while before them."""
    if suspect.group.release is not None:
        return suspect.group.release
    earlier = [call for slot in slots if slot.start < suspect.run.onset for call in slot.calls]
    missing = Counter(call.release for call in _calls_since(slots, suspect.group, suspect.run.onset) if missed(call))
    if not earlier or not missing:
        return None
    release = missing.most_common(1)[0][0]
    working = [slot for slot in slots if slot.start < suspect.run.onset and calls_in(slot, Group(release))]
    is_new = len(working) < GLANCE / 2 and any(call.release != release for call in earlier)
    return release if is_new else None


def _calls_since(slots: Sequence[Slot], group: Group, start: float) -> list[PricedCall]:
    return [call for slot in slots if slot.start >= start for call in calls_in(slot, group)]


def _follow(route: RouteView, alert: Alert) -> Finding | Resolution | None:
    if not route.week:
        return Resolution("it has no calls left to judge")
    fall = alert.fall or _recall_fall(route, alert)
    unconfirmed = REGRESSION.name in route.state.unconfirmed
    if fall is None or (fall.last_call_at == route.history.last_call_at and not unconfirmed):
        return None
    slots = latest_slots(route.history, route.now, HORIZON)
    stretch = [slot for slot in slots if slot.start + SLOT > alert.since]
    needed = _evidence_to_resolve(route, alert, fall)
    run = cusum.recovery(stretch, fall.group, fall.baseline, fall.hit_rate, needed)
    if len(stretch) == HORIZON and run.onset < stretch[GLANCE].start and run.evidence < needed:
        longer = latest_slots(route.history, route.now, FAR_HORIZON, alert.since)
        run = cusum.recovery(longer, fall.group, fall.baseline, fall.hit_rate, needed)

    recovered = _calls_since(stretch, fall.group, run.onset)
    rate = percent(figures(usage_of(recovered)).token_hit_rate)
    if run.evidence >= needed:
        return Resolution(f"its token hit rate is back at {rate}", until=max(run.onset, alert.since + SLOT))
    if gone_since := _gone_since(slots, fall.group, fall.share_of_calls):
        calls = f"calls of release {fall.group.release}" if fall.group.release else "large calls"
        return Resolution(f"it no longer has {calls}", until=gone_since)

    recovering = run.evidence >= needed / 4
    faulty = [slot for slot in stretch if not run.evidence or slot.start < run.onset]
    finding = describe_fall(route, slots, faulty, fall.group, fall.baseline, alert.release)
    if finding is None:
        return None
    if route.now - alert.starts_at < DAY:
        route.state.dips = routine.remember(route.state.dips, _calls_since(faulty, fall.group, 0), alert.release)
    else:  # a job's alert resolves before its next run, even on a route that is idle at night
        route.state.dips = [dip for dip in route.state.dips if dip.end < alert.since]
    if recovering:
        finding.summary += f" It is recovering: its last {counted(len(recovered), 'call')} had a hit rate of {rate}."
    cost = (alert.cost_usd or 0) + excess_in(stretch, fall.group, fall.baseline, after=fall.last_call_at)
    if finding.fall:  # the share stays as it was, since the few calls left of a withdrawn release would overstate it
        finding.fall.share_of_calls = fall.share_of_calls
    return replace(finding, since=alert.since, cost_usd=cost)


def _evidence_to_resolve(route: RouteView, alert: Alert, fall: Fall) -> float:
    partial = fall.hit_rate > fall.baseline.hit_rate / 2
    relapse = any(alert.since - RELAPSE_WITHIN < dip.start < alert.since - SLOT for dip in route.state.dips)
    return cusum.SLOW_RECOVERY_THRESHOLD if partial or relapse else cusum.RECOVERY_THRESHOLD


def _recall_fall(route: RouteView, alert: Alert) -> Fall | None:
    """For an alert that was stored without its baseline."""
    baseline = measure(route.history, alert.starts_at).get(WHOLE_ROUTE)
    return Fall(WHOLE_ROUTE, baseline, 0, 1, alert.since) if baseline and baseline.hit_rate else None


def _gone_since(slots: Sequence[Slot], group: Group, share: float) -> float | None:
    """When the group's last call was, if the route has since had so many that more would have been among them."""
    others = 0
    for slot in reversed(slots):
        if calls_in(slot, group):
            return slot.start + SLOT if others * share >= cusum.THRESHOLD else None
        others += len(slot.calls)
    return slots[0].start if others else None


REGRESSION = Rule("CacheRegression", _judge, reads_calls=True)
