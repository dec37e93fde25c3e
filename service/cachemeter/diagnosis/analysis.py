"""From a route's calls to its diagnosis."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from operator import attrgetter

from cachemeter.diagnosis import advice
from cachemeter.diagnosis.by_prefix import Prompt, place_by_prefix
from cachemeter.diagnosis.by_size import place_by_size
from cachemeter.diagnosis.causes import Tally, attribute
from cachemeter.diagnosis.entries import Lookup, lookups_of, missed, trace_paths
from cachemeter.diagnosis.report import Cause, Diagnosis, FirstToken, Release, Times
from cachemeter.diagnosis.what_if import Replays
from cachemeter.economics.figures import figures
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import usage_of
from cachemeter.times import format_time
from cachemeter.usage.prefix import MAX_BLOCKS, unpack

MAX_CALLS = 21_000  # about a second's work when each lists 64 blocks
MAX_RELEASES = 20

_IN_ORDER = attrgetter("at", "read")  # within one tick of the clock, a write comes before its reads


def diagnose(
    calls: Sequence[PricedCall],
    now: float | None,
    *,
    window_requests: int | None = None,
    context: Sequence[PricedCall] = (),
) -> Diagnosis:
    """Explain one route's calls, given oldest first.

    `now` is None for finished history. `context` holds the calls just before, as evidence only, and
    `window_requests` is how many calls the window holds, if `calls` are only its latest.
    """
    earlier = list(lookups_of(sorted(context, key=_IN_ORDER)))
    window = list(lookups_of(sorted(calls, key=_IN_ORDER)))
    lookups = earlier + window
    prompts = place(lookups)

    tally, counted = Tally(), set(window)
    for lookup, tokens in attribute(lookups, now):
        if lookup in counted:
            tally.add(tokens)
    tally.merge_minor_blocks()
    actual = figures(usage_of(calls))
    causes = _causes(tally, window)
    what_if = Replays(lookups, len(earlier), prompts, actual).what_if(tally)
    window_requests = max(window_requests or 0, len(calls))
    return Diagnosis(
        summary=advice.summary(causes, what_if, min((lookup.lifetime for lookup in window), default=0), len(window)),
        causes=causes,
        what_if=what_if,
        net_saving_usd=actual.net_saving_usd,
        missed_tokens=tally.tokens.total(),
        requests=len(calls),
        window_requests=window_requests,
        truncated=window_requests > len(calls),
        first_token=_first_token(calls),
        releases=_releases(calls),
    )


def place(lookups: Sequence[Lookup]) -> list[Prompt]:
    """Put each lookup in the tree by the best evidence that it has. Returns those that list their blocks."""
    unpacked, prompts, bare = cache(unpack), [], []
    for lookup in lookups:
        if lookup.call.prefix:
            prefix = unpacked(lookup.call.prefix)
            prompts.append(Prompt(lookup, prefix, folded=len(prefix.hashes) == MAX_BLOCKS))
        else:
            bare.append(lookup)
    place_by_prefix(prompts)
    place_by_size(bare)
    trace_paths(lookups)
    return prompts


def _causes(tally: Tally, window: Sequence[Lookup]) -> list[Cause]:
    if not tally.tokens:
        return []
    usual = Counter((lookup.call.rates, lookup.lifetime) for lookup in window if lookup.read < lookup.tokens)
    rates, lifetime = usual.most_common(1)[0][0]
    total, causes = tally.tokens.total(), []
    for why, tokens in tally.tokens.most_common():
        requests, share = tally.requests[why], tokens / total
        needs = tally.needs.most_common(1)[0][0] if why.cause == "unknown" else None
        typical = int(float(f"{tokens / requests:.3g}"))
        words = advice.explanation(why, share, needs, typical, rates.write_for(lifetime), rates.read)
        causes.append(Cause(why.cause, why.block, requests, tokens, share, words, needs))
    return causes


def _first_token(calls: Sequence[PricedCall]) -> FirstToken:
    hits: list[int] = []
    misses: list[int] = []
    for call in calls:
        if call.ttft_ms is not None and (call.read or missed(call)):
            (hits if call.read >= missed(call) else misses).append(call.ttft_ms)
    return FirstToken(_times(sorted(hits)), _times(sorted(misses)))


def _times(ms: list[int]) -> Times | None:
    return Times(len(ms), ms[len(ms) // 2], ms[len(ms) * 95 // 100]) if ms else None


def _releases(calls: Sequence[PricedCall]) -> list[Release]:
    groups: defaultdict[str | None, list[PricedCall]] = defaultdict(list)
    for call in calls:
        groups[call.release].append(call)
    if not any(groups):
        return []
    return [
        Release(name, format_time(group[0].at), format_time(group[-1].at), figures(usage_of(group)))
        for name, group in list(groups.items())[: -MAX_RELEASES - 1 : -1]
    ]
