"""Turns what the rules find into alerts, and their changes into notices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from cachemeter.alerts.alert import Alert, Notice, Watch
from cachemeter.alerts.regression import regression
from cachemeter.alerts.rules import Case, Finding, History, Rule, below_break_even, below_target, silent
from cachemeter.config import Settings
from cachemeter.times import WEEK
from cachemeter.usage.call import OTHER
from cachemeter.words import dollars

RULES: dict[str, Rule] = {
    "CacheBelowBreakEven": below_break_even,
    "CacheBelowTarget": below_target,
    "CacheRegression": regression,
    "RouteSilent": silent,
}
WAIVABLE = ("CacheBelowBreakEven", "CacheBelowTarget")
MAX_OUTAGES = 200


@dataclass
class Outcome:
    watch: Watch
    changed: list[Alert] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    # Alerts that have just begun to fire or have risen, and from when to diagnose each.
    raised: list[tuple[Alert, float]] = field(default_factory=list)


def evaluate(
    histories: Mapping[str, History],
    open_alerts: Iterable[Alert],
    watch: Watch,
    settings: Settings,
    now: float,
) -> Outcome:
    """`histories` must hold every route that has calls this week, an open alert or a `max_silence`."""
    outcome = Outcome(_next_watch(watch, settings, now))
    opened = {(alert.name, alert.route): alert for alert in open_alerts}
    pending = set(watch.pending)

    for route, history in histories.items():
        if route == OTHER:
            continue
        silent_for = _silent_for(route, history, outcome.watch)
        case = Case(route, history, now, settings.alerts, settings.route(route), silent_for)
        for name, rule in RULES.items():
            alert = opened.get((name, route))
            finding = rule(case, alert)
            if isinstance(finding, str):
                if alert:
                    resolve(alert, finding, now, outcome)
                continue
            # Firing and rising each take two evaluations in a row, so that half an import pages no one.
            cost, confirmed = finding.usd_per_day, (name, route) in pending
            critical = cost is None or cost >= settings.alerts.critical_usd_per_day
            if not confirmed and (not alert or (critical and alert.severity != "critical")):
                outcome.watch.pending.append((name, route))
            if alert or confirmed:
                _hold(name, alert, finding, critical and confirmed, case, settings, outcome)
    return outcome


def resolve(alert: Alert, why: str, now: float, outcome: Outcome) -> None:
    ended = _ended(alert, why, now)
    outcome.changed.append(ended)
    outcome.notices += [Notice(channel, ended) for channel in alert.told]


def _ended(alert: Alert, why: str, now: float) -> Alert:
    summary = f"{alert.name} on {alert.route} is resolved: {why}."
    return replace(alert, state="resolved", ends_at=max(now, alert.starts_at), summary=summary, advice="", facts={})


def _hold(
    name: str, was: Alert | None, finding: Finding, critical: bool, case: Case, settings: Settings, outcome: Outcome
) -> None:
    before = was or Alert(name, case.route, "warning", "firing", case.now)
    cost, waiver = finding.usd_per_day, case.own.waiver
    alert = replace(
        before,
        state="firing",
        severity="critical" if critical else before.severity,
        summary=finding.summary,
        facts=finding.facts | ({"cost_per_day": dollars(cost)} if cost else {}),
        baseline=finding.baseline,
    )
    labels = settings.labels | case.own.labels
    if not before.told:
        alert.labels, alert.instance = labels, settings.labels
    if alert.name in WAIVABLE and waiver and waiver.holds_at(case.now):
        why = f"waived until {waiver.until} by {waiver.owner} ({waiver.reason})"
        alert = replace(alert, state="waived", summary=f"{alert.summary} This is {why}.", told=[])
        # Whoever was paged before the waiver would otherwise be left with an incident that never closes.
        outcome.notices += [Notice(channel, _ended(before, f"it is {why}", case.now)) for channel in before.told]
    else:
        rose = alert.severity != before.severity
        new = [c.name for c in settings.notify if c.name not in before.told and c.wants(alert.all_labels | labels)]
        alert.told = before.told + new
        outcome.notices += [Notice(channel, alert, rose=True) for channel in before.told if rose]
        outcome.notices += [Notice(channel, alert) for channel in new]
        if rose or not was or was.state != "firing":
            outcome.raised.append((alert, finding.since or case.now - WEEK))
    if alert != was:
        outcome.changed.append(alert)


def _next_watch(watch: Watch, settings: Settings, now: float) -> Watch:
    # Each evaluation is a commit, so a gap between two is a time when nothing could be stored.
    missed = watch.evaluated_at and now - watch.evaluated_at > 2 * settings.evaluate_every + 1
    outages = [*watch.outages, (watch.evaluated_at, now)][-MAX_OUTAGES:] if missed else watch.outages
    expected = {name: watch.expected_since.get(name, now) for name, r in settings.routes.items() if r.max_silence}
    return Watch(now, [], outages, expected)


def _silent_for(route: str, history: History, watch: Watch) -> float:
    if route not in watch.expected_since:
        return 0
    since = history.last_arrival or watch.expected_since[route]
    deaf = sum(max(end - max(start, since), 0) for start, end in watch.outages)
    return watch.evaluated_at - since - deaf
