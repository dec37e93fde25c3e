"""What a fall of the hit rate costs, and how its alert words it."""

from collections.abc import Sequence
from itertools import dropwhile
from statistics import median

from cachemeter.alerts.alert import Baseline, Fall, Group
from cachemeter.alerts.baseline import WHOLE_ROUTE
from cachemeter.alerts.rule import Breach, RouteView, a_day, price_of
from cachemeter.alerts.sampling import (
    SLOT,
    Slot,
    calls_in,
    calls_per_second,
    calls_since,
    mean_hit_rate,
    missed,
    prompt_tokens,
    share_of_calls,
)
from cachemeter.economics.figures import figures
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import usage_of
from cachemeter.times import DAY
from cachemeter.words import counted, percent


def describe_fall(
    route: RouteView,
    slots: Sequence[Slot],
    stretch: Sequence[Slot],
    group: Group,
    baseline: Baseline,
    release: str | None,
) -> Breach | None:
    """`stretch` is the part of `slots` that the fault has lasted."""
    calls = calls_since(stretch, group, 0)
    calls = list(dropwhile(lambda call: not missed(call), calls)) or calls  # the first slot may have begun well
    if not calls:
        return None
    share = share_of_calls(stretch, group)
    typical = sorted(calls, key=prompt_tokens)[:-1] or calls  # one huge record must not set the figures
    pace = calls_per_second(stretch, slots, incomplete=route.sends_late) * share
    usd_per_day = max(sum(_excess(call, baseline) for call in typical) / len(typical) * pace * DAY, 0)

    shown = figures(usage_of(typical))
    whose = "its token hit rate"
    if group != WHOLE_ROUTE:
        whose = f"the token hit rate of {f'release {group.release}' if group.release else 'its large calls'}"
    sentences = [
        f"{route.name} has become {a_day(usd_per_day, shown)} dearer: {whose} has fallen from "
        f"{percent(baseline.read_share)} to {percent(shown.token_hit_rate)}, over {counted(len(calls), 'call')}.",
        f"It began with release {release}." if release and not group.release else "",
        _why_nothing_is_cached(calls),
    ]
    return Breach(
        " ".join(filter(None, sentences)),
        since=calls[0].at,
        usd_per_day=usd_per_day,
        cost_usd=excess_in(stretch, group, baseline),
        hit_rate=shown.token_hit_rate,
        threshold=baseline.read_share,
        release=release,
        fall=Fall(group, baseline, mean_hit_rate(calls), share, route.history.last_call_at),
    )


def _why_nothing_is_cached(calls: list[PricedCall]) -> str:
    latest = calls[len(calls) // 2 :]
    if any(call.read or call.write for call in latest):
        return ""
    rates = latest[-1].rates
    if (size := median(map(prompt_tokens, latest))) < rates.cache.min_tokens:
        return (
            f"Its prompts of about {size:,.0f} tokens are under the minimum of {rates.cache.min_tokens:,} that "
            f"{rates.model} caches."
        )
    if rates.automatic or rates.writes_hidden:
        return "These calls read nothing from the cache."
    return (
        "These calls neither write nor read: the cache marker has been dropped, or what it marks is under the "
        f"minimum of {rates.cache.min_tokens:,} tokens that {rates.model} caches."
    )


def _excess(call: PricedCall, baseline: Baseline) -> float:
    """The dollars that a call cost above what it would have cost, at its own prices, at the usual hit rate."""
    rates, prompt = call.rates, prompt_tokens(call)
    premium = rates.premium(call.write, call.write_1h, call.write_12h)
    usual_premium = (rates.write_for(baseline.lifetime) - 1) * baseline.write_share * prompt
    unread = baseline.read_share * prompt - call.read
    return price_of(rates) * (premium - usual_premium + (1 - rates.read) * unread)


def excess_in(slots: Sequence[Slot], group: Group, baseline: Baseline, after: float = 0) -> float:
    return sum(
        _excess(call, baseline) * slot.requests / len(slot.calls)
        for slot in slots
        if slot.start + SLOT > after
        for call in calls_in(slot, group)
        if call.at > after
    )
