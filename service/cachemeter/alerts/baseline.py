"""A route's usual hit rates, measured on calls from all over its last week."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.alerts.alert import Baseline, Group
from cachemeter.alerts.cusum import CALLS_PER_SLOT
from cachemeter.alerts.rule import BaselineCache, CallHistory, RouteView
from cachemeter.alerts.sampling import SLOT, Slot, calls_in, latest_slots, mean_hit_rate, prompt_tokens, split
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import requests_in
from cachemeter.times import BUCKET, HOUR, WEEK, floor

WHOLE_ROUTE = Group()
MIN_HISTORY = 100  # calls
MIN_HIT_RATE = 0.05  # below this there is nothing to lose

SAMPLES = 16
SLOTS_PER_SAMPLE = 20
MIN_CALLS_PER_SAMPLE = 30
LARGE = 1.5  # times the mean prompt
MEASURE_EVERY = 3 * HOUR
UNDER_TEST = 3 * HOUR  # the latest calls, which may hold a fault that has not fired yet
ENOUGH_HITS = 200  # a young route's samples take in the latest calls until they cover this many


class _Period(NamedTuple):
    start: float
    seconds: float
    requests: int
    reading: int  # the calls that read from the cache


def baselines(route: RouteView) -> BaselineCache | None:
    """Those of the route, its large calls and its older releases; None if it is too young or has had no hits."""
    history, requests = route.history, requests_in(route.week)
    if requests < max(MIN_HISTORY, route.limits.min_requests):
        return None
    # They are measured again as time passes, and when an import, a deletion or a rebaseline changes the week.
    version = history.first_call_at, history.last_call_at // MEASURE_EVERY, round(math.log(requests, 1.2))
    cached = route.baseline_cache.get(route.name)
    if cached is None or cached.version != version:
        cached = route.baseline_cache[route.name] = BaselineCache(version, measure(history, history.last_call_at))
    return cached if WHOLE_ROUTE in cached.baselines else None


def baseline_before(history: CallHistory, onset: float, group: Group, tested: Baseline) -> Baseline:
    """What a fault is priced against. On a young route, the baseline that it was `tested` against holds some of it."""
    if onset - history.first_call_at > UNDER_TEST:
        return tested
    before = measure(history, onset - SLOT)
    usual = before.get(group) or before.get(WHOLE_ROUTE)
    return replace(usual, pace=tested.pace) if usual else tested


def groups_to_test(slots: Sequence[Slot], usual: dict[Group, Baseline]) -> dict[Group, Baseline]:
    """The whole route comes first. A release that has no baseline of its own is held to the route's."""
    groups = {group: baseline for group, baseline in usual.items() if group.release is None}
    releases = dict.fromkeys(call.release for slot in slots for call in slot.calls)
    if len(releases) > 1 and WHOLE_ROUTE in usual:
        groups |= {Group(name): usual.get(Group(name), usual[WHOLE_ROUTE]) for name in releases if name is not None}
    return {group: baseline for group, baseline in groups.items() if baseline.hit_rate >= MIN_HIT_RATE}


def measure(history: CallHistory, end: float) -> dict[Group, Baseline]:
    slots, pace = _sample(history, end)
    calls = [call for slot in slots for call in slot.calls]
    if not calls:
        return {}
    lifetime = max(HOUR if call.write_1h else call.rates.ttl for call in calls)
    usual_size = median(fmean(map(prompt_tokens, part)) for part in split(calls, SAMPLES))
    older = slots[: len(slots) // 2]  # a release that is only in the newer half may have been faulty from its start
    groups = {WHOLE_ROUTE: slots, Group(min_prompt_tokens=math.ceil(LARGE * usual_size)): slots}
    groups |= {Group(call.release): older for slot in older for call in slot.calls if call.release is not None}
    measured = {group: _typical(sample, group, pace, lifetime) for group, sample in groups.items()}
    return {group: baseline for group, baseline in measured.items() if baseline}


def _sample(history: CallHistory, end: float) -> tuple[list[Slot], float]:
    """Slots from the times when the cache was at work, and the route's pace at those times.

    A period counts by its calls that read, so quiet nights, uncached jobs and past faults count for little. The
    busiest seventh of the periods count alike, so that a short, heavy job cannot outweigh the rest. The
    hours under test are left out, or a slight fall on a young route would become its baseline before it fired.
    """
    periods = _periods(history, end)
    most = max(sorted(period.reading for period in periods)[len(periods) * 6 // 7], 1) if periods else 0
    weights = [min(period.reading, most) for period in periods]
    if not any(weights):
        return [], 0
    totals = list(accumulate(weights))
    settled = sum(weight for period, weight in zip(periods, weights, strict=True) if period.start < end - UNDER_TEST)
    sampled = max(settled, totals[-1] / 2, min(totals[-1], ENOUGH_HITS))
    slots: list[Slot] = []
    paces, start = [], periods[0].start
    for number in range(1, SAMPLES + 1):
        position = sampled * number / SAMPLES
        index = bisect_left(totals, position)
        period = periods[index]
        moment = floor(period.start + period.seconds * (1 - (totals[index] - position) / weights[index]), SLOT)
        slots += latest_slots(history, moment, SLOTS_PER_SAMPLE, start)
        paces.append(period.requests / period.seconds)
        start = moment + SLOT
    return slots, median(paces)


def _periods(history: CallHistory, end: float) -> list[_Period]:
    first = max(history.first_call_at, end - WEEK)
    step = HOUR if end - first > 12 * HOUR else BUCKET
    periods = []
    for step_start, usage in sorted(history.steps(floor(first, step), step).items()):
        start = max(step_start, first)
        if start <= end:
            reading = sum(totals.hits + totals.partials for totals in usage.values())
            periods.append(_Period(start, max(min(step_start + step, end) - start, SLOT), requests_in(usage), reading))
    return periods


def _typical(slots: Sequence[Slot], group: Group, pace: float, lifetime: float) -> Baseline | None:
    """The medians over stretches of the group's calls, which are weighed as the test weighs them."""
    by_slot = [calls for slot in slots if (calls := calls_in(slot, group))]
    count = min(sum(map(len, by_slot)) // MIN_CALLS_PER_SAMPLE, SAMPLES, math.ceil(len(by_slot) / SLOTS_PER_SAMPLE))
    if not count:
        return None
    hit_rates, read_shares, write_shares = [], [], []
    for stretch in split(by_slot, count):
        hit_rates.append(fmean(map(mean_hit_rate, stretch), [min(len(calls), CALLS_PER_SLOT) for calls in stretch]))
        calls = [call for calls in stretch for call in calls]
        read_shares.append(_share(calls, sum(call.read for call in calls)))
        write_shares.append(_share(calls, sum(call.write for call in calls)))
    return Baseline(median(hit_rates), median(read_shares), median(write_shares), pace, lifetime)


def _share(calls: list[PricedCall], tokens: int) -> float:
    return tokens / sum(map(prompt_tokens, calls)) if tokens else 0
