"""A route's releases, each over its whole life, and what each saved against the one before."""

from functools import cache, partial
from itertools import pairwise

from msgspec.structs import replace

from cachemeter.diagnosis.report import Release
from cachemeter.economics.figures import Figures, judge
from cachemeter.economics.totals import Usage
from cachemeter.reports.verdicts import WindowJudge, evidence_rules
from cachemeter.store import Snapshot
from cachemeter.store.snapshot import FOREVER
from cachemeter.times import format_time
from cachemeter.usage.call import OTHER

RELEASES_SHOWN = 20


def releases(snapshot: Snapshot, route: str, start: float, end: float, finished: bool = False) -> list[Release]:
    """Those with calls in the window, and the one before them, latest first. Empty if no call names a release."""
    spans = snapshot.release_spans(route)
    in_window = snapshot.release_usage(route, start, end) if any(spans) else {}
    if not in_window:
        return []
    oldest_first = sorted(spans, key=spans.__getitem__)
    predecessors = {later: earlier for earlier, later in pairwise(oldest_first) if OTHER not in (earlier, later)}
    names = [name for name in oldest_first if name in in_window]
    if names and names[0] in predecessors:
        names.insert(0, predecessors[names[0]])

    lives = snapshot.release_usage(route)
    rules = evidence_rules(snapshot.settings, finished)
    whole_life = WindowJudge(snapshot, 0, FOREVER, route, finished)

    @cache
    def recent(age: float) -> dict[str | None, Usage]:
        return snapshot.release_usage(route, snapshot.now - age)

    def younger_than(name: str | None, age: float) -> Usage:
        return recent(age).get(name, {})

    @cache
    def figures_of(name: str | None) -> Figures:
        usage = lives.get(name, {})
        shown = judge(usage, partial(younger_than, name), rules)
        # A release of a few calls may be the fix for the open alert, so the alert is no evidence against it.
        if shown.verdict == "too_early" and shown.cached_requests >= rules.min_requests:
            shown = replace(shown, verdict="losing") if whole_life.is_alerting([route]) else shown
        first, last = spans[name]
        return WindowJudge(snapshot, first, last + 1, route).with_usual_break_even(shown, usage, [route])

    def report(name: str | None) -> Release:
        first, last = spans[name]
        release = Release(name, format_time(first), format_time(last), figures_of(name))
        if name in predecessors:
            release.previous = predecessors[name]
            release.saved_usd = _saved(figures_of(release.previous), release.figures, rules.min_requests)
        return release

    return [report(name) for name in names[::-1][:RELEASES_SHOWN]]


def _saved(previous: Figures, current: Figures, min_requests: int) -> float | None:
    """What the calls would have cost at the previous cost ratio, less what they cost. Traffic and prices cancel out."""
    if min(previous.requests, current.requests) < min_requests or "unknown" in (previous.verdict, current.verdict):
        return None
    if previous.cost_ratio is None or current.cost_ratio is None:
        return None
    if current.input_cost_usd is None or current.net_saving_usd is None:
        return None
    without_caching = current.input_cost_usd + current.net_saving_usd
    return round((previous.cost_ratio - current.cost_ratio) * without_caching, 12)
