"""Fixes that change when and where the calls are sent, and how long their entries last."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.replay import PING_MARGIN
from cachemeter.cache.tree import Lookup, Node
from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls
from cachemeter.diagnosis.fixes.fix import Fix, Rewrite
from cachemeter.diagnosis.observations import ObservedCall
from cachemeter.times import format_duration

MAX_PINGS = 12
UNTRACED = 0.25  # of the tokens read; if more came from unknown writes, a shorter lifetime cannot be judged


def staggered(observed: ObservedCall, lookup: Lookup) -> Lookup:
    return replace(lookup, ready=lookup.at)


def with_lifetime(ttl: int) -> Rewrite:
    return lambda each, lookup: replace(lookup, lifetime=ttl) if each.own and ttl in lookup.rates.writes else lookup


def for_a_burst(finding: CacheFinding, examined: ExaminedCalls) -> Iterator[Fix]:
    detail = "Let the first call of a burst begin its reply before sending the rest"
    yield Fix("stagger", finding.cause, detail, staggered)


def for_other_caches(finding: CacheFinding, examined: ExaminedCalls) -> Iterator[Fix]:
    """Another model is a choice with other costs, so it is not priced."""
    scopes = {each.call.rates.model: each.lookup.scope for each in examined.calls}
    detail = "Keep the calls that share a prefix on one account, region and upstream host"
    yield Fix("one_cache", finding.cause, detail, lambda _, lookup: replace(lookup, scope=scopes[lookup.rates.model]))


def other_lifetimes(examined: ExaminedCalls, expires: bool) -> Iterator[Fix]:
    """Each shorter lifetime on offer and, if entries expire, each longer one."""
    own = [each for each in examined.calls if each.counts]
    used = {stop.lifetime for each in own if not each.call.rates.automatic for stop in each.path.stops}
    if not used or sum(each.call.timed for each in own) < len(own) / 2:
        return
    untraced = sum(max(each.call.read - examined.outcomes[each.index].expected, 0) for each in own)
    on_offer = {ttl for rates in {each.call.rates for each in own} if not rates.automatic for ttl in rates.writes}
    for ttl in on_offer:
        detail = f"Use the {format_duration(ttl)} cache lifetime"
        fix = Fix("ttl", "expired", detail, with_lifetime(ttl), ttl_seconds=ttl)
        if ttl < max(used):
            if untraced <= UNTRACED * sum(each.call.read for each in own):
                # An entry from before the calls may have lasted only thanks to the longer lifetime.
                yield fix._replace(cause=None, trusted_from=examined.calls[0].call.at + max(used))
        elif expires and ttl > min(used):
            yield fix


class _Idle(NamedTuple):
    """The time after a call in which its last entry is not used."""

    seconds: float  # infinite if it never is again
    pings: int  # that there is time for, up to the last of all calls


def for_idle_entries(finding: CacheFinding, examined: ExaminedCalls) -> Iterator[Fix]:
    """Nobody knows whether a caller will come back, so the cheap calls are paid for after every last call too."""
    lifetime = min(miss.observed.lifetime for miss in finding.misses)
    interval = lifetime - PING_MARGIN
    idle_after = _idle_times(examined, lifetime, interval)
    if not idle_after:
        return

    def rough_gain(max_pings: int) -> float:
        """In tokens: the writes that are saved, less the pings."""
        tokens = 0.0
        for each, idle in idle_after.items():
            tokens -= each.path.offered * min(idle.pings, max_pings) * each.call.rates.read
            if lifetime < idle.seconds <= lifetime + max_pings * interval:
                tokens += each.path.offered * (each.write_price - each.call.rates.read)
        return tokens

    most = max(range(1, MAX_PINGS + 1), key=rough_gain)

    def rewrite(observed: ObservedCall, lookup: Lookup) -> Lookup:
        return replace(lookup, pings=min(idle_after[observed].pings, most)) if observed in idle_after else lookup

    detail = f"Keep an idle entry warm with a call for one token every {format_duration(interval)}"
    yield Fix("keep_warm", finding.cause, f"{detail}, at most {'once' if most == 1 else f'{most} times'}", rewrite)


def _idle_times(examined: ExaminedCalls, lifetime: int, interval: int) -> dict[ObservedCall, _Idle]:
    """For the calls whose entries have this lifetime, in a cache that keeps its promise."""
    idle_after, last_call = {}, examined.calls[-1].call.at
    next_use: dict[tuple[object, Node], float] = {}  # of each prefix in each scope
    for each in reversed(examined.calls):
        at, path, scope = each.call.at, each.path, each.lookup.scope
        if path.stops and each.lifetime == lifetime and not each.call.rates.cache.best_effort:
            used = next_use.get((scope, path.stops[-1].node), math.inf)
            idle_after[each] = _Idle(used - at, pings=int((min(used, last_call) - at) // interval))
        next_use |= {(scope, node): at for node in (path.fork, *(stop.node for stop in path.stops))}
    return idle_after
