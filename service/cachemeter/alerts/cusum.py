"""The statistical test behind `CacheRegression`: Page's cumulative sum, on each call's token hit rate.

Each call adds the log of how much likelier it is on a faulty cache than on a healthy one. The sum never goes below 0.
While the mean is at least the healthy rate, a run from 0 reaches `THRESHOLD` with a chance of at most e^-THRESHOLD,
whatever the hit rates' distribution between 0 and 1.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cachemeter.alerts.alert import Baseline, Group
from cachemeter.alerts.sampling import SLOT, Slot, calls_in, mean_hit_rate
from cachemeter.times import MINUTE

THRESHOLD = 16
CEILING = 1.25  # times the threshold, so that the sum falls soon after a fix, however long the fault lasted

# Calls that are sent together miss together, so one slot says only so much.
CALLS_PER_SLOT = 4
EVIDENCE_PER_SLOT = 3

# The hit rates that are told apart, as shares of the usual one.
HEALTHY_SHARE = 0.95
FAULTY_SHARE = 0.65
MAX_HEALTHY_RATE = 0.9  # above this, a few misses would prove too much

# One release among others has few calls to keep its entries warm, so only a far deeper fall counts against it.
FAULTY_RELEASE_SHARE = 0.02
RELEASE_WARM_UP = 5 * MINUTE
COLD_CALL_WEIGHT = 1 / 3


class Hypotheses(NamedTuple):
    """The two hit rates that the test tells apart."""

    healthy: float
    faulty: float


class Observation(NamedTuple):
    """A group's calls in one slot."""

    slot_start: int
    weight: float
    hit_rate: float
    pace: float  # the route's calls a second, over the lifetime of a cache entry


class CumulativeSum(NamedTuple):
    """Where the test stands after the last slot."""

    evidence: float
    onset: int  # the start of the slot in which it last rose from 0
    peak: float
    setback: float  # the furthest that it has dropped from a peak


def observe(slots: Sequence[Slot], group: Group, lifetime: float) -> Iterator[Observation]:
    recent: deque[Slot] = deque()
    requests = 0.0
    for slot in slots:
        recent.append(slot)
        requests += slot.requests
        while recent[0].start < slot.start - lifetime:
            requests -= recent.popleft().requests
        if calls := calls_in(slot, group):
            others = max(requests - 1, 0)
            seconds = min(slot.start - slots[0].start, lifetime) + SLOT
            pace = (others + math.sqrt(others)) / seconds  # a count that is low by chance is no excuse
            yield Observation(slot.start, min(len(calls), CALLS_PER_SLOT), mean_hit_rate(calls), pace)


def fall(slots: Sequence[Slot], group: Group, baseline: Baseline, excuse_cold_calls: bool = True) -> CumulativeSum:
    """The evidence that the group's hit rate has fallen from its baseline, by more than thin traffic explains."""
    observations: Iterable[Observation] = observe(slots, group, baseline.lifetime)
    if group.release is not None and excuse_cold_calls:
        observations = _discount_cold_calls(observations, baseline.lifetime)
    usual = _hit_rates(group, baseline)

    def evidence(seen: Observation) -> float:
        healthy = _at_pace(usual.healthy, seen.pace / baseline.pace) if excuse_cold_calls else usual.healthy
        return _log_ratio(seen.hit_rate, healthy * usual.faulty / usual.healthy, healthy) if healthy else 0

    return _accumulate(((seen, evidence(seen)) for seen in observations), THRESHOLD)


def recovery(
    slots: Sequence[Slot], group: Group, baseline: Baseline, fallen_to: float, threshold: float
) -> CumulativeSum:
    """The same test the other way round. The slighter the fall was, the more calls it takes to rule out."""
    usual = _hit_rates(group, baseline)
    faulty = min(max(usual.faulty, fallen_to), 0.9 * usual.healthy)
    observations = observe(slots, group, baseline.lifetime)
    return _accumulate(((seen, _log_ratio(seen.hit_rate, usual.healthy, faulty)) for seen in observations), threshold)


def _hit_rates(group: Group, baseline: Baseline) -> Hypotheses:
    faulty_share = FAULTY_SHARE if group.release is None else FAULTY_RELEASE_SHARE
    return Hypotheses(min(HEALTHY_SHARE * baseline.hit_rate, MAX_HEALTHY_RATE), faulty_share * baseline.hit_rate)


def _at_pace(hit_rate: float, relative_pace: float) -> float:
    """A call misses if its prefix had no call within a lifetime. That chance falls exponentially with the pace."""
    return hit_rate if relative_pace >= 1 else 1 - math.pow(1 - hit_rate, relative_pace)


def _discount_cold_calls(observations: Iterable[Observation], lifetime: float) -> Iterator[Observation]:
    """Leaves out a release's first minutes, and discounts each call that comes after its own entries have expired."""
    first = previous = None
    for seen in observations:
        first = first or seen.slot_start
        if previous and seen.slot_start - first >= RELEASE_WARM_UP:
            yield seen if seen.slot_start - previous < lifetime else seen._replace(weight=COLD_CALL_WEIGHT)
        previous = seen.slot_start


def _log_ratio(hit_rate: float, suspected: float, assumed: float) -> float:
    return hit_rate * math.log(suspected / assumed) + (1 - hit_rate) * math.log((1 - suspected) / (1 - assumed))


def _accumulate(steps: Iterable[tuple[Observation, float]], threshold: float) -> CumulativeSum:
    total = peak = setback = 0.0
    onset = 0
    for seen, evidence in steps:
        if total == 0:
            onset = seen.slot_start
        total = min(max(total + min(seen.weight * evidence, EVIDENCE_PER_SLOT), 0), CEILING * threshold)
        peak = max(peak, total)
        setback = max(setback, peak - total)
    return CumulativeSum(total, onset, peak, setback)
