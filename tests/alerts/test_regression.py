"""The rules, replayed over simulated weeks."""

import itertools
import math
import random

import pytest

from cachemeter.alerts.replay import Replay
from cachemeter.config import Settings
from cachemeter.economics.rates import PricedCall, Rates
from cachemeter.times import DAY, HOUR, MINUTE, WEEK, floor, parse_time
from tests.harness import NOW

RATES = Rates("model", 3, 0.1, {300: 1.25, 3600: 2}, 300)
MONDAY = parse_time("2026-11-02")


def alerts(calls, **settings):
    calls = sorted(calls, key=lambda call: call.at)
    return Replay("r", Settings(**settings), calls[0].at).run(calls, calls[-1].at)


def priced(at, outcome, tokens=20_000):
    """`outcome` is True for a hit, False for a miss, None for no caching."""
    return PricedCall(
        RATES, at, 300 + tokens * (outcome is None), tokens * (outcome is False), 0, 0, tokens * bool(outcome)
    )


def arrivals(draw, start, end, per_hour, most):
    at = start
    while (at := at + draw.expovariate(most / HOUR)) < end:
        if draw.random() < per_hour(at) / most:
            yield at


def steady(draw, start, end, hit_rate, per_hour=360):
    times = arrivals(draw, start, end, lambda _: per_hour, per_hour)
    return [priced(at, None if hit_rate is None else draw.random() < hit_rate) for at in times]


def through_a_cache(requests):
    """Each request is a time and a prefix. An entry is readable 3 seconds after its write began."""
    entries = {}
    for at, prefix in sorted(requests):
        readable, expires = entries.get(prefix, (0, 0))
        entries[prefix] = (readable if at < expires else at + 3, at + 300)
        yield priced(at, readable <= at < expires)


def office_hours(peak, night):
    def per_hour(at):
        hour, weekday = at % DAY / HOUR, (at - MONDAY) // DAY % 7 < 5
        return peak * (night + (1 - night) * weekday * max(math.sin((hour - 7) / 12 * math.pi), 0))

    return per_hour


@pytest.mark.parametrize(("hit_rate", "seed"), [(0.04, 1), (0.4, 2), (0.4, 3), (None, 4)])
def test_a_fall_pages_once_within_ten_minutes_and_resolves_after_the_fix(hit_rate, seed):
    draw = random.Random(seed)
    fall = NOW + draw.uniform(0, 300)
    fix = fall + 3 * HOUR
    calls = (
        steady(draw, fall - 3 * DAY, fall, 0.92)
        + steady(draw, fall, fix, hit_rate)
        + steady(draw, fix, fix + HOUR, 0.92)
    )
    (alert,) = alerts(calls)
    assert alert.name == "CacheRegression"
    assert fall < alert.starts_at <= fall + 10 * MINUTE
    assert fix < alert.ends_at <= fix + 20 * MINUTE


@pytest.mark.parametrize(("deployed", "named"), [(0, "v2"), (-2 * HOUR, None)])
def test_a_release_is_named_only_if_it_came_with_the_fall(deployed, named):
    draw = random.Random(8)
    calls = steady(draw, NOW - DAY, NOW, 0.92) + steady(draw, NOW, NOW + HOUR, 0.4)
    for call in calls:
        call.release = "v2" if call.at >= NOW + deployed else "v1"
    assert [alert.facts.get("release") for alert in alerts(calls)] == [named]


def test_a_route_that_runs_in_batches_pages_after_several_dear_ones():
    draw, runs = random.Random(10), range(-200, 16)
    calls = [c for n in runs for c in steady(draw, NOW + n * 900, NOW + n * 900 + 60, 0.92 if n < 0 else 0.4, 6000)]
    (alert,) = alerts(calls)
    assert NOW + 1800 < alert.starts_at < NOW + 2 * HOUR


def test_a_fall_that_is_never_fixed_becomes_the_normal_after_a_week():
    draw = random.Random(5)
    (alert,) = alerts(steady(draw, NOW - 2 * DAY, NOW, 0.92, 60) + steady(draw, NOW, NOW + 8 * DAY, 0.4, 60))
    assert alert.ends_at - alert.starts_at == pytest.approx(WEEK, abs=10 * MINUTE)


@pytest.mark.parametrize(("peak", "night", "prefixes"), [(20, 0.1, 1), (60, 0.1, 1), (200, 0.02, 1), (600, 0.1, 10)])
def test_quiet_nights_and_weekends_page_no_one(peak, night, prefixes):
    draw = random.Random(peak)
    times = arrivals(draw, MONDAY + 9 * HOUR, MONDAY + 9 * DAY, office_hours(peak, night), peak)
    assert alerts(through_a_cache((at, draw.randrange(prefixes)) for at in times)) == []


@pytest.mark.parametrize("background", [15, 200])
def test_bursts_on_a_cold_cache_page_no_one(background):
    draw = random.Random(6)
    requests = [(at, 0) for at in arrivals(draw, NOW, NOW + 3 * DAY, lambda _: background, background)]
    for job in range(1, 12):
        at = floor(NOW + job * 6 * HOUR, 300) - 1  # across the edge of a bucket
        requests += [(at + draw.uniform(0, 2), job) for _ in range(100)]
        requests += [(at + 120 + draw.uniform(0, 30), job) for _ in range(100 * (job % 2))]
    assert alerts(through_a_cache(requests)) == []


def test_a_cold_start_and_slow_growth_page_no_one():
    draw = random.Random(7)
    times = arrivals(draw, NOW, NOW + 6 * DAY, lambda at: 12 + (at - NOW) / DAY * 25, 170)
    assert alerts(through_a_cache((at, draw.randrange(1 + int((at - NOW) / DAY))) for at in times)) == []


def test_a_route_that_hovers_at_break_even_does_not_flap():
    swing = itertools.chain.from_iterable([rate] * 200 for rate in [0.2] + [0.245, 0.19] * 5)
    rates = list(itertools.accumulate(swing, initial=0))
    calls = [
        priced(NOW + n * 240, int(after) > int(before)) for n, (before, after) in enumerate(itertools.pairwise(rates))
    ]
    assert [(alert.name, alert.state) for alert in alerts(calls)] == [("CacheBelowBreakEven", "firing")]
