"""The figures of traffic that does not exist yet, from the functions that judge real traffic."""

from msgspec import Struct

from cachemeter.economics.figures import Figures, Verdict, figures
from cachemeter.economics.rates import Rates, break_even_hit_rate
from cachemeter.economics.totals import Totals

# Totals count whole tokens, so plans are worked out for this many entries and scaled back.
_ENTRIES = 10**9


class BreakEven(Struct):
    """Null where no reuse can repay a write."""

    write: float
    read: float
    break_even_requests: float | None
    break_even_hit_rate: float | None


class RoutePlan(Struct):
    requests_per_entry: float
    prefix_hit_rate: float | None
    break_even_hit_rate: float | None
    verdict: Verdict
    net_saving_usd_per_entry: float | None
    net_saving_usd_per_day: float | None
    target_hit_rate: float | None  # the token hit rate that the plan assumes


class SessionPlan(Struct):
    """Dollars a session. Retrieval pays from some number of sessions a day, or never (null)."""

    uncached_usd: float
    cached_usd: float
    retrieval_usd: float | None
    retrieval_pays_from_sessions_per_day_vs_uncached: float | None
    retrieval_pays_from_sessions_per_day_vs_cached: float | None
    target_hit_rate: float | None


def break_even_requests(write: float, read: float) -> float | None:
    return break_even(write, read).break_even_requests


def break_even(write: float, read: float) -> BreakEven:
    hit_rate = break_even_hit_rate(write - 1, 1 - read)
    requests = None if hit_rate is None or hit_rate == 1 else 1 / (1 - hit_rate)
    return BreakEven(write, read, requests, hit_rate)


def entries_per_session(calls: float, gap: float, fan_out: int, lifetime: float) -> float:
    """A session sends `fan_out` calls at once, every `gap` seconds. None reads what its own burst writes."""
    return min(calls, fan_out) if gap < lifetime else calls


def plan_route(
    rates: Rates, prefix_tokens: int, requests_per_entry: float, entries_per_day: float, other_tokens: int = 0
) -> RoutePlan:
    """`other_tokens` follow the prefix in each request."""
    result = _entries(rates, prefix_tokens, requests_per_entry, other_tokens * requests_per_entry)
    each = None if result.net_saving_usd is None else result.net_saving_usd / _ENTRIES
    return RoutePlan(
        requests_per_entry,
        result.prefix_hit_rate,
        result.break_even_hit_rate,
        result.verdict,
        each,
        None if each is None else each * entries_per_day,
        result.token_hit_rate,
    )


def plan_session(
    rates: Rates,
    prefix_tokens: int,
    turns: int,
    other_tokens: int = 0,
    output_usd: float = 0,
    retrieved_tokens: int | None = None,
    retrieval_usd_per_day: float = 0,
) -> SessionPlan:
    """Every count but `prefix_tokens` is the whole session's. `rates` must have a price."""
    result = _entries(rates, prefix_tokens, turns, other_tokens)
    cached = (result.input_cost_usd or 0) / _ENTRIES + output_usd
    uncached = cached + (result.net_saving_usd or 0) / _ENTRIES
    if retrieved_tokens is None:
        return SessionPlan(uncached, cached, None, None, None, result.token_hit_rate)
    retrieval = (rates.price or 0) * (retrieved_tokens + other_tokens) + output_usd
    against_uncached, against_cached = (
        retrieval_usd_per_day / (cost - retrieval) if cost > retrieval else None
        for cost in (uncached, cached)
    )
    return SessionPlan(uncached, cached, retrieval, against_uncached, against_cached, result.token_hit_rate)


def _entries(rates: Rates, prefix_tokens: int, requests: float, other_tokens: float) -> Figures:
    written = prefix_tokens * _ENTRIES
    totals = Totals(
        misses=_ENTRIES,
        uncached=round(other_tokens * _ENTRIES),
        write=written,
        read=round(written * (requests - 1)),
    )
    return figures({rates: totals})
