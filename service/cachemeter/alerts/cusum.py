"""The statistical test behind `CacheRegression`: Page's cumulative sum, on each call's token hit rate.

Each call adds the log of how much likelier it is on a faulty cache than on a healthy one. While calls hit at least as
often as a healthy cache lets them, a run from 0 reaches `THRESHOLD` with a chance of at most e^-THRESHOLD.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from cachemeter.alerts.alert import Baseline, Fall, Group, Recovery
from cachemeter.alerts.slots import Slot, calls_in, hits_in, missed, split
from cachemeter.economics.rates import PricedCall
from cachemeter.times import MINUTE

THRESHOLD = 14
CEILING = THRESHOLD + 3  # so that the sum falls soon after a fix, however long the fault lasted
MAX_STEP = 3  # that one slot adds, since calls that are sent together miss together
# The faults that are looked for, as shares of the healthy hit rate.
COLLAPSE, PARTIAL_FALL = 0.01, 0.62

WARM_UP = 5 * MINUTE  # the time that an empty cache is given to fill
COLD_START_ODDS = 7  # the log of the odds against the cache being emptied at any one call

RECOVERY_THRESHOLD = 2 * THRESHOLD  # a false recovery has many more chances than a false page
RUN = 30  # calls, which is more than most sessions have


class Observation(NamedTuple):
    """A group's calls in one slot."""

    start: int
    calls: int
    hits: float
    warmth: float  # 0 for an empty cache, and 1 for one that has had its usual traffic


class Evidence(NamedTuple):
    """Where the sum stands after the last slot."""

    total: float
    onset: int  # the start of the slot in which it last rose from 0


def healthy_rate(usual: float) -> float:
    """A little under the usual hit rate, which is only an estimate."""
    return max(usual - 0.06, 0.8 * usual)


def log_ratio(calls: float, hits: float, suspected: float, assumed: float) -> float:
    """How much likelier so many hits are at the `suspected` hit rate than at the `assumed` one."""
    return hits * math.log(suspected / assumed) + (calls - hits) * math.log((1 - suspected) / (1 - assumed))


def upper_bound(slots: Sequence[Slot], group: Group, baseline: Baseline) -> float:
    """The evidence of a fall if the cache was warm throughout. It is quick, and all that a healthy route needs."""
    seen = [Observation(s.start, len(calls), hits_in(calls), 1) for s in slots if (calls := calls_in(s, group))]
    return max(_accumulate(seen, group, baseline, fault).total for fault in _faults(group))


def fall(slots: Sequence[Slot], group: Group, baseline: Baseline, least_pace: float = 0) -> Evidence:
    """The evidence that the group's hit rate has fallen, by more than thin traffic and a cold start explain."""
    seen = list(observe(slots, group, baseline, least_pace))

    def evidence_of(fault: float) -> Evidence:
        warm = _accumulate(seen, group, baseline, fault)
        cold = _accumulate(_after_cold_start(seen, group, warm.onset), group, baseline, fault)
        odds = 0 if group.release else COLD_START_ODDS  # a new release is expected to start cold
        return Evidence(min(warm.total, cold.total + odds), warm.onset)

    return max(map(evidence_of, _faults(group)))


def _faults(group: Group) -> list[float]:
    """A healthy release with a small share of the calls can have a low hit rate, so only a collapse counts there."""
    return [COLLAPSE] if group.release else [COLLAPSE, PARTIAL_FALL]


def observe(slots: Sequence[Slot], group: Group, baseline: Baseline, least_pace: float) -> Iterator[Observation]:
    """The warmth is the route's pace over the last lifetime of a cache entry, as a share of its usual pace.

    A count that is low by chance is no excuse, so one standard deviation is added to it.
    """
    oldest, requests, previous = 0, 0.0, -math.inf
    missed_while_warm = False
    for slot in slots:
        while slots[oldest].start < slot.start - baseline.lifetime:
            requests -= slots[oldest].requests
            oldest += 1
        if calls := calls_in(slot, group):
            seconds = min(slot.start - slots[0].start, baseline.lifetime)
            pace = (requests + math.sqrt(abs(requests))) / seconds if seconds else 0
            warmth = min(max(pace, least_pace) / baseline.pace, 1)
            if slot.start - previous <= baseline.lifetime:
                missed_while_warm = missed(calls[-1])
            elif group.release and not missed_while_warm:
                warmth = 0  # its own entries have expired, and nothing shows that it would have missed anyway
            yield Observation(slot.start, len(calls), hits_in(calls), warmth)
            previous = slot.start
        requests += slot.requests


def _after_cold_start(observations: Iterable[Observation], group: Group, onset: int) -> Iterator[Observation]:
    """As if a deploy had emptied the cache at `onset`. A release, with its few calls, stays cold meanwhile."""
    for seen in observations:
        if (filled := (seen.start - onset) / WARM_UP) >= 1:
            yield seen
        elif filled >= 0:
            yield seen._replace(warmth=0 if group.release else min(seen.warmth, filled))


def _accumulate(observations: Iterable[Observation], group: Group, baseline: Baseline, fault: float) -> Evidence:
    """A release is good or bad from its first call, so its sum does not start afresh at 0."""
    lowest = -math.inf if group.release else 0
    usual_misses, per_hit = 1 - healthy_rate(baseline.hit_rate), math.log(fault)
    total, onset = 0.0, 0
    for start, calls, hits, warmth in observations:
        if not onset or total == lowest:
            onset = start
        misses = usual_misses**warmth  # the chance that no recent call had the same prefix
        per_miss = math.log((1 - fault * (1 - misses)) / misses)
        total = min(max(total + min(hits * per_hit + (calls - hits) * per_miss, MAX_STEP), lowest), CEILING)
    return Evidence(total, onset)


def recover(fall: Fall, slots: Iterable[Slot]) -> Recovery:
    """The same test the other way round, carried on over new slots: is the hit rate the healthy one, or the fault's?"""
    total, since, healthy = fall.recovery.total, fall.recovery.since, healthy_rate(fall.baseline.hit_rate)
    for slot in slots:
        if calls := calls_in(slot, fall.group):
            if total == 0:
                since = slot.start
            step = log_ratio(len(calls), hits_in(calls), healthy, fall.hit_rate) / fall.clumping
            total = max(total + min(step, MAX_STEP), 0)
    return Recovery(total, since)


def fallen_rate(calls: Sequence[PricedCall], baseline: Baseline) -> float:
    """The hit rate that a recovery must rule out. A collapse that turns into a partial fall is not over."""
    healthy = healthy_rate(baseline.hit_rate)
    return min(max(hits_in(calls) / len(calls), PARTIAL_FALL * healthy), healthy_rate(healthy))


def clumping(calls: Sequence[PricedCall], baseline: Baseline, has_known_cause: bool) -> float:
    """How many of a fault's calls say as much as one independent call: their variance, over that of chance.

    Where whole sessions miss it is high, and a lull proves little. A fault's first minutes cannot show that yet, so one
    run of it is assumed, and the more so the more calls still hit.
    """
    mean, rate = hits_in(calls) / len(calls), fallen_rate(calls, baseline)
    runs = split(calls, math.ceil(len(calls) / RUN))
    ratios = [(hits_in(run) / len(run) - mean) ** 2 * len(run) / (rate * (1 - rate)) for run in runs]
    assumed = [] if has_known_cause else [RUN * (1 / 6 + mean / baseline.hit_rate)]
    return max(fmean(ratios + assumed), 1)
