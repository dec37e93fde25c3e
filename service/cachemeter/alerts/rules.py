"""The rules over a route's week, and what every rule is given and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from cachemeter.alerts.alert import Alert
from cachemeter.config import AlertSettings, RouteSettings
from cachemeter.economics.figures import Figures, figures, judge, settled
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import Usage
from cachemeter.times import DAY, HOUR, WEEK, format_duration, format_time
from cachemeter.words import counted, dollars, percent

MARGIN = 0.02  # how far past its threshold a rate must climb to resolve, so that hovering does not flap
UNPRICED_USD_PER_TOKEN = 3e-6


class History(Protocol):
    """One route's calls, since it was last rebaselined."""

    @property
    def first_at(self) -> float: ...

    @property
    def last_arrival(self) -> float | None: ...

    def since(self, moment: float) -> Usage: ...

    def calls(self, start: float, end: float, limit: int) -> list[PricedCall]:
        """The latest `limit` calls of the stretch, oldest first."""


@dataclass
class Case:
    """A route, at the moment of an evaluation."""

    route: str
    history: History
    now: float
    settings: AlertSettings
    own: RouteSettings
    silent_for: float  # counting only the time when calls could have been stored

    def within(self, seconds: float) -> Usage:
        return self.history.since(self.now - seconds)

    @cached_property
    def week(self) -> Usage:
        return self.within(WEEK)

    @cached_property
    def figures(self) -> Figures:
        return judge(self.week, self.within, self.settings)

    @property
    def days(self) -> float:
        """How much of the week the route has existed for."""
        return min(max(self.now - self.history.first_at, HOUR), WEEK) / DAY

    def has_evidence(self, calls: int) -> bool:
        """For an alert that is open. Half will do, so that a route near `min_requests` does not flap."""
        return calls >= self.settings.min_requests / 2


@dataclass
class Finding:
    """A rule holds."""

    summary: str
    usd_per_day: float | None  # None is always critical
    facts: dict[str, str] = field(default_factory=dict)
    baseline: float | None = None
    since: float | None = None  # where diagnosis should start to look, if not a week ago


# A rule is given its open alert, if any. It returns a finding while it holds, and else why it does not.
Rule = Callable[[Case, Alert | None], Finding | str]


def below_break_even(case: Case, open_alert: Alert | None) -> Finding | str:
    week = case.figures
    rate, line = week.prefix_hit_rate or 0, week.break_even_hit_rate or 0
    if not open_alert:
        if week.verdict != "losing":
            return ""
    elif not case.has_evidence(week.cached_requests):
        return "too few calls used the cache in the last 7 days to tell"
    elif not line or rate >= min(line + MARGIN, 1):
        return f"its 7-day prefix hit rate of {percent(rate)} is clear of the {percent(line)} break-even"

    loss = max(-usd(case.week, lambda part: part.net_saving_tokens), 0) / case.days
    summary = (
        f"Caching on {case.route} loses {a_day(loss, week)}: its 7-day prefix hit rate is {percent(rate)}, "
        f"against a break-even of {percent(line)}, over {counted(week.cached_requests, 'call')}."
    )
    if figures(case.within(HOUR)).verdict in ("paying", "not_caching") and case.within(HOUR):
        summary += " It is recovering: the last hour did not lose, and the 7-day figure lags."
    return Finding(summary, loss, {"hit_rate": percent(rate), "threshold": percent(line)})


def below_target(case: Case, open_alert: Alert | None) -> Finding | str:
    target = case.own.target_hit_rate
    if target is None:
        return "it no longer has a target"
    week = case.figures
    rate = week.token_hit_rate or 0
    if not open_alert:
        if rate >= target or not week.prompt_tokens:
            return ""
        evidence = figures(settled(case.week, case.within, case.settings.warm_up))
        if evidence.requests < case.settings.min_requests or (evidence.token_hit_rate or 0) >= target:
            return ""
    elif not case.has_evidence(week.requests):
        return "there were too few calls in the last 7 days to tell"
    elif rate >= target + min(MARGIN, (1 - target) / 10):
        return f"its 7-day token hit rate of {percent(rate)} is back above the {percent(target)} target"

    excess = max(target - rate, 0) * week.prompt_tokens * _gain_of_a_hit(case.week) / case.days
    summary = (
        f"{case.route} costs {a_day(excess, week)} more than planned: its 7-day token hit rate is "
        f"{percent(rate)}, against a target of {percent(target)}, over {counted(week.requests, 'call')}."
    )
    if (figures(case.within(HOUR)).token_hit_rate or 0) >= target:
        summary += " It is recovering: the last hour met the target, and the 7-day figure lags."
    return Finding(summary, excess, {"hit_rate": percent(rate), "threshold": percent(target)})


def silent(case: Case, open_alert: Alert | None) -> Finding | str:
    limit, last = case.own.max_silence, case.history.last_arrival
    if limit is None:
        return "it no longer has a max_silence"
    if open_alert and last and last > open_alert.starts_at - 1:  # arrivals are noted once a second
        return "it is sending again"
    if not open_alert and case.silent_for < limit:
        return ""
    heard = f"since {format_time(last)}" if last else "at all"
    return Finding(
        f"{case.route} has sent no usage {heard}; it may be silent for {format_duration(limit)}. "
        "Its cache is not being watched. Check the app, and that it can reach cachemeter with the right token.",
        usd_per_day=None,
    )


def usd(usage: Usage, tokens: Callable[[Figures], float]) -> float:
    """A figure in tokens, as dollars. Here alone a model with no price is given one, so that it can page."""
    return sum(_price(rates.price) * tokens(figures({rates: totals})) for rates, totals in usage.items())


def _price(listed: float | None) -> float:
    return UNPRICED_USD_PER_TOKEN if listed is None else listed


def _gain_of_a_hit(usage: Usage) -> float:
    """What a token that was not read cost, on average, above a read."""
    dollars = tokens = 0.0
    for rates, totals in usage.items():
        unread = totals.uncached + totals.write
        premium = rates.premium(totals.write, totals.write_1h, totals.write_12h)
        dollars += _price(rates.price) * (premium + (1 - rates.read) * unread)
        tokens += unread
    return dollars / tokens if tokens else 0


def a_day(amount: float, window: Figures) -> str:
    assumed = " (at an assumed $3 a million tokens)" if window.unpriced_requests else ""
    return f"{dollars(amount)} a day{assumed}"
