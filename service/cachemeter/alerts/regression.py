"""`CacheRegression`: the route has just become much dearer per token than in its own last week."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from cachemeter.alerts.alert import Alert
from cachemeter.alerts.rules import Case, Finding, a_day, usd
from cachemeter.economics.figures import Figures, figures
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import Usage, minus, requests_in, usage_of
from cachemeter.times import BUCKET, DAY, HOUR, MINUTE, WEEK, floor
from cachemeter.words import counted, percent

RISE = 0.3  # in the cost ratio
HEALTHY_WITHIN = RISE / 2  # of the baseline; the gap to `RISE` keeps an alert from flapping
SIGMAS = 4.5  # a week has thousands of stretches, so three would be passed by chance
MIN_HISTORY = 100  # calls
SPANS = [minutes * MINUTE for minutes in (8, 15, 20, 30, 45, 60, 120, 180, 360, 720, 1440)]

SLOTS = 20
BURST_SLOTS = 2  # a burst can straddle two
MIN_SLOTS = 6
SAMPLE = 10  # calls a slot
RELEASE_SAMPLE = 30
ONSET_SAMPLE = 100
RECOVERY_SAMPLE = 12


class Stretch(NamedTuple):
    start: float
    usage: Usage
    figures: Figures
    ratio: float


def regression(case: Case, open_alert: Alert | None) -> Finding | str:
    if open_alert and open_alert.baseline is not None:
        return _follow(case, next(_stretches(case), None), open_alert, open_alert.baseline)
    for stretch in _stretches(case):
        before = _cheaper_past(case, stretch)
        if before is None or before.cost_ratio is None:
            break
        # Parallel first calls all write, then hit. So weigh each slot of time alike, and leave out the dearest.
        ratios = _slot_ratios(case, stretch)
        if len(ratios) < MIN_SLOTS:
            continue  # a route that runs in batches needs a stretch that holds several
        if fmean(ratios[:-BURST_SLOTS]) < before.cost_ratio + RISE * 2 / 3:
            break
        facts = {"threshold": percent(before.token_hit_rate), **_new_release(case, stretch, before.cost_ratio)}
        return _finding(case, stretch, before.cost_ratio, facts)
    return ""


def _cheaper_past(case: Case, stretch: Stretch) -> Figures | None:
    """The rest of the week, if the stretch is remarkably and materially dearer."""
    if stretch.ratio < RISE:
        return None
    before = figures(minus(case.week, stretch.usage))
    span, history = case.now - stretch.start, min(max(stretch.start - case.history.first_at, MINUTE), WEEK)
    if before.requests < MIN_HISTORY or before.cost_ratio is None or (span > 1.1 * HOUR and history < DAY):
        return None
    rise = stretch.ratio - before.cost_ratio
    # On a quiet night entries expire between calls. That is dear per token, but little beside the day's bill.
    material = rise * stretch.figures.prompt_tokens / span >= before.effective_tokens / history
    return before if material and rise >= _unremarkable_rise(stretch, span, before, history) else None


def _follow(case: Case, stretch: Stretch | None, alert: Alert, baseline: float) -> Finding | str:
    if case.now - alert.starts_at >= WEEK:
        return "it has lasted 7 days, and is now the route's normal"
    if stretch is None:
        if not case.week:
            return "it has no calls left to judge"
        return Finding(alert.summary, 0, alert.facts, baseline)  # too few calls to tell whether it is fixed
    if stretch.ratio < baseline + HEALTHY_WITHIN:
        return f"its token hit rate is back at {percent(stretch.figures.token_hit_rate)}"
    latest = figures(usage_of(case.history.calls(stretch.start, case.now + 1, RECOVERY_SAMPLE)))
    if latest.cost_ratio is not None and latest.cost_ratio < baseline + HEALTHY_WITHIN:
        summary = (
            f"{case.route} is recovering: its last {counted(latest.requests, 'call')} had a token hit rate of "
            f"{percent(latest.token_hit_rate)}. It had fallen from {alert.facts['threshold']} to "
            f"{alert.facts['hit_rate']}, and resolves once the recovery has lasted."
        )
        return Finding(summary, 0, alert.facts, baseline)
    return _finding(case, stretch, baseline, alert.facts)


def _stretches(case: Case) -> Iterator[Stretch]:
    """Those up to now that have enough calls to judge, shortest first."""
    for span in SPANS:
        start = floor(case.now - span, BUCKET)
        usage = case.history.since(start)
        if requests_in(usage) >= case.settings.min_requests:
            shown = figures(usage)
            if shown.cost_ratio is not None:
                yield Stretch(start, usage, shown, shown.cost_ratio)


def _unremarkable_rise(stretch: Stretch, span: float, before: Figures, history: float) -> float:
    """The most that sparse traffic and chance explain, with `RISE` as the least margin."""
    rates = max(stretch.usage, key=lambda rates: stretch.usage[rates].requests)
    lifetime = HOUR if stretch.usage[rates].write_1h else rates.ttl
    pace, usual_pace = stretch.figures.requests / span, before.requests / history
    usual_misses = 1 - (before.prefix_hit_rate or 1)
    # A call misses when its prefix had no call within a lifetime. That chance falls exponentially
    # with the pace, whether there is one prefix or as many as usual.
    misses: float = max(math.exp(-pace * lifetime), usual_misses ** (pace / usual_pace))
    noise = math.sqrt(misses * (1 - misses) / stretch.figures.requests)
    miss_cost = rates.write_for(lifetime) - rates.read
    return max(misses - usual_misses, 0) * miss_cost + max(RISE, SIGMAS * noise * miss_cost)


def _slot_ratios(case: Case, stretch: Stretch) -> list[float]:
    """The cost ratio of a sample of each slot that has calls, cheapest first."""
    width = (case.now - stretch.start) / SLOTS
    edges = (stretch.start + slot * width for slot in range(SLOTS))
    samples = (figures(usage_of(case.history.calls(edge, edge + width, SAMPLE))) for edge in edges)
    return sorted(sample.cost_ratio for sample in samples if sample.cost_ratio is not None)


def _new_release(case: Case, stretch: Stretch, baseline: float) -> dict[str, str]:
    """The release that most calls carry now, unless most carried it before the fall too."""
    span = case.now - stretch.start
    now = _commonest_release(case.history.calls(stretch.start, case.now + 1, RELEASE_SAMPLE))
    for steps_back in range(SLOTS if now else 0):
        earlier = case.history.calls(0, stretch.start - steps_back * span, RELEASE_SAMPLE)
        if (figures(usage_of(earlier)).cost_ratio or 0) < baseline + HEALTHY_WITHIN:
            return {"release": now} if now and earlier and now != _commonest_release(earlier) else {}
    return {}


def _commonest_release(calls: list[PricedCall]) -> str | None:
    """The latest calls count most, since a rollout takes a while."""
    weights = Counter[str | None]()
    for place, call in enumerate(calls, 1):
        weights[call.release] += place
    return weights.most_common(1)[0][0] if calls else None


def _finding(case: Case, stretch: Stretch, baseline: float, facts: dict[str, str]) -> Finding:
    latest = case.history.calls(stretch.start, case.now + 1, ONSET_SAMPLE)
    fallen, shown = stretch.usage, stretch.figures
    for _ in range(2):  # the line lies halfway to the new level, which the first pass only roughly knows
        fallen = usage_of(_since_onset(latest, (baseline + (shown.cost_ratio or 0)) / 2)) or fallen
        shown = figures(fallen)
    daily_prompts = stretch.figures.prompt_tokens / (case.now - stretch.start) * DAY
    excess = usd(fallen, lambda part: part.effective_tokens - baseline * part.prompt_tokens)
    excess = max(excess * daily_prompts / (shown.prompt_tokens or 1), 0)

    rate = percent(shown.token_hit_rate)
    summary = (
        f"{case.route} has become {a_day(excess, shown)} dearer: its token hit rate has fallen from "
        f"{facts['threshold']} to {rate}, over its last {counted(shown.requests, 'call')}."
    )
    if not shown.cached_requests:
        summary += " It has stopped caching altogether."
    if "release" in facts:
        summary += f" It began with release {facts['release']}."
    return Finding(summary, excess, facts | {"hit_rate": rate}, baseline, since=stretch.start)


def _since_onset(calls: list[PricedCall], line: float) -> list[PricedCall]:
    """The calls from where their cost above the line is greatest. Earlier, healthy ones would understate a fall."""
    above = (
        part.effective_tokens - line * part.prompt_tokens for part in (figures(usage_of([c])) for c in reversed(calls))
    )
    sums = list(accumulate(above, initial=0.0))
    return calls[len(calls) - sums.index(max(sums)) :]
