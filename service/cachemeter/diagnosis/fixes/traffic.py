"""Fixes that change when and where the calls are sent, and how long their entries last."""

import math
from collections.abc import Iterator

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
    if not used or 2 * sum(each.call.timed for each in own) < len(own):
        return
    untraced = sum(max(each.call.read - examined.outcomes[each.index].expected, 0) for each in own)
    for ttl in {ttl for rates in {each.call.rates for each in own} if not rates.automatic for ttl in rates.writes}:
        detail = f"Use the {format_duration(ttl)} cache lifetime"
        fix = Fix("ttl", "expired", detail, with_lifetime(ttl), ttl_seconds=ttl)
        if ttl < max(used):
            if untraced <= UNTRACED * sum(each.call.read for each in own):
                # An entry from before the calls may have lasted only thanks to the longer lifetime.
                yield fix._replace(cause=None, trusted_from=examined.calls[0].call.at + max(used))
        elif expires and ttl > min(used):
            yield fix


def for_idle_entries(finding: CacheFinding, examined: ExaminedCalls) -> Iterator[Fix]:
    """Nobody knows whether a caller will come back, so the cheap calls are paid for after every last call too."""
    lifetime = min(miss.observed.lifetime for miss in finding.misses)
    interval, end = lifetime - PING_MARGIN, examined.calls[-1].call.at
    idle: dict[ObservedCall, tuple[int, float]] = {}  # the pings that there is time for, and the seconds until a use
    next_use: dict[tuple[object, Node], float] = {}
    for each in reversed(examined.calls):
        at, path, scope = each.call.at, each.path, each.lookup.scope
        if path.stops and each.lifetime == lifetime and not each.call.rates.cache.best_effort:
            used = next_use.get((scope, path.stops[-1].node), math.inf)
            idle[each] = int((min(used, end) - at) // interval), used - at
        next_use |= {(scope, node): at for node in (path.fork, *(stop.node for stop in path.stops))}

    def gain(most: int) -> float:
        """Roughly, in tokens: the writes that are saved, less the pings."""
        saved = [each for each, (_, gap) in idle.items() if lifetime < gap <= lifetime + most * interval]
        spent = sum(each.path.offered * min(pings, most) * each.call.rates.read for each, (pings, _) in idle.items())
        return sum(e.path.offered * (e.call.rates.write_for(lifetime) - e.call.rates.read) for e in saved) - spent

    def rewrite(observed: ObservedCall, lookup: Lookup) -> Lookup:
        return replace(lookup, pings=min(idle[observed][0], most)) if observed in idle else lookup

    most = max(range(1, MAX_PINGS + 1), key=gain)
    detail = f"Keep an idle entry warm with a call for one token every {format_duration(interval)}"
    if idle:
        yield Fix("keep_warm", finding.cause, f"{detail}, at most {'once' if most == 1 else f'{most} times'}", rewrite)
