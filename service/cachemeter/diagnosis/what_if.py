"""Pricing a change, by replaying the calls with it made. The price covers every route that shares the entries."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.replay import Caches, cost
from cachemeter.cache.tree import Lookup, Node, TreePath, place
from cachemeter.diagnosis.findings import ExaminedCalls
from cachemeter.diagnosis.fixes import fixes_for
from cachemeter.diagnosis.fixes.fix import Fix
from cachemeter.diagnosis.report import WhatIf
from cachemeter.economics.figures import Figures
from cachemeter.times import HOUR, format_duration

NOTABLE = 0.01  # the share of the missed tokens that a finding needs before its fixes are tried
MAX_FINDINGS = 4  # whose fixes are tried
MIN_WRITES = 5  # calls whose writes have had their chance, before caching is said not to pay
TRUST = 3  # hits that a best-effort cache is credited with, so that one miss does not condemn it
PING_MARGIN = 30  # seconds before an entry would expire
MAX_PINGS = 12


class _Cost(NamedTuple):
    tokens: float
    usd: float


def what_ifs(
    examination: ExaminedCalls, actual: Figures, now: float | None, check_deadline: Callable[[], None]
) -> list[WhatIf]:
    """The best first. `off` and `ttl` are listed even where they would lose, since people ask about them."""
    replays = _Replays(examination, actual, check_deadline)
    least = NOTABLE * sum(finding.tokens for finding in examination.findings)
    findings = examination.findings_of_readers + examination.findings
    notable = [each for each in findings if each.tokens >= least and each.cause != "first_use"]
    expires = any(finding.cause == "expired" for finding in notable)

    fixes: dict[str, Fix] = {}
    for proposed in list(filter(None, (fixes_for(finding, examination) for finding in notable)))[:MAX_FINDINGS]:
        fixes |= {fix.detail: fix for fix in proposed if fix.detail not in fixes}
    best: dict[object, WhatIf] = {}
    for change in sorted([*map(replays.of_fix, fixes.values()), *replays.keep_warm(expires)], key=lambda c: -c.gain):
        if change.gain > 0:
            best.setdefault(_alternatives(change), change)
    return sorted([*best.values(), *replays.off(now), *replays.lifetimes(expires)], key=lambda change: -change.gain)


def priced_fixes(fixes: Sequence[Fix], examination: ExaminedCalls, actual: Figures) -> Iterator[WhatIf]:
    return map(_Replays(examination, actual, lambda: None).of_fix, fixes)


def _alternatives(change: WhatIf) -> object:
    """Of the places for a marker that were tried, only the best is listed."""
    if change.change == "move_breakpoint":
        return change.change
    return (change.change, change.cause) if change.change == "add_marker" else change.detail


def _staggered(lookups: Sequence[Lookup]) -> list[Lookup]:
    return [replace(lookup, ready=lookup.at) for lookup in lookups]


class _Replays:
    """Replays of the examined calls, each with one change."""

    def __init__(self, examination: ExaminedCalls, actual: Figures, check_deadline: Callable[[], None]) -> None:
        self._examination, self._actual, self._check_deadline = examination, actual, check_deadline
        self._observations, self._paths = examination.observations, examination.paths
        self._own = [observation for observation in self._observations if observation.counts]
        self._as_sent = [each.lookup for each in self._observations]
        self._as_billed = self._total(self._as_sent, self._paths, None)

        # How often a best-effort cache served an entry that it had.
        chances = [
            outcome.beyond_the_model not in ("unknown", "expired")
            for each, outcome in zip(self._observations, examination.outcomes, strict=True)
            if each.reading and each.call.rates.cache.best_effort and outcome.expected
        ]
        self._reliability = (sum(chances) + TRUST) / (len(chances) + TRUST)

    def of_fix(self, fix: Fix) -> WhatIf:
        lookups = self._rewritten(fix)
        relaid = any(
            new.layout is not old.lookup.layout or new.min_tokens != old.lookup.min_tokens
            for new, old in zip(lookups, self._observations, strict=True)
        )
        paths = place(lookups) if relaid else self._paths
        best = self._priced(fix, self._replay(fix, lookups, paths))
        # A route that starts to cache has its lifetime to choose, and a fix may be worthless while entries expire
        # or while the calls come at once.
        starts_to_cache = not any(each.lookup.layout.breakpoints for each in self._own)
        notable = NOTABLE * self._actual.effective_tokens
        falls_short = best.net_saving_tokens <= 0 or best.gain_tokens < notable
        if fix.change == "stagger" or not (starts_to_cache or falls_short):
            return best
        companions: dict[str, Callable[[Sequence[Lookup]], list[Lookup]]] = {
            "with the 1h lifetime": partial(self._with_lifetime, HOUR),
            "and let the first call begin its reply before sending the rest": _staggered,
        }
        for words, companion in companions.items():
            both = fix._replace(detail=f"{fix.detail}, {words}")
            joined = self._priced(both, self._replay(both, companion(lookups), paths))
            if joined.gain_tokens > best.gain_tokens + notable:
                alone = self._priced(both, self._replay(both, companion(self._as_sent), self._paths))
                if joined.gain_tokens > alone.gain_tokens + notable:
                    best = joined
        return best

    def off(self, now: float | None) -> Iterator[WhatIf]:
        paid = [each for each in self._own if each.call.write and not each.call.rates.automatic]
        if not paid:
            return
        fix = Fix("off", None, "Turn caching off", lambda _, lookup: lookup)
        paths = [replace(p, stops=()) if o.own else p for o, p in zip(self._observations, self._paths, strict=True)]
        change = self._priced(fix, self._replay(fix, self._as_sent, paths, trusted_from=math.inf))
        settled = sum(now is None or each.call.at + each.lifetime <= now for each in paid)
        if change.gain <= 0:
            yield change
        elif settled >= MIN_WRITES:
            causes = (finding.cause for finding in self._examination.findings if finding.cause != "first_use")
            yield replace(change, cause=next(causes, None))

    def lifetimes(self, expires: bool) -> Iterator[WhatIf]:
        used = {
            stop.lifetime for o, p in zip(self._observations, self._paths, strict=True) if o.counts for stop in p.stops
        }
        if not used or 2 * sum(each.call.timed for each in self._own) < len(self._own):
            return
        offered = {
            ttl for rates in {each.call.rates for each in self._own} if not rates.automatic for ttl in rates.writes
        }
        for ttl in sorted(offered):
            shorter = ttl < max(used)
            if (shorter and self._reads_are_traced()) or (expires and not shorter and ttl > min(used)):
                detail = f"Use the {format_duration(ttl)} cache lifetime"
                fix = Fix("ttl", None if shorter else "expired", detail, lambda _, lookup: lookup)
                lookups = self._with_lifetime(ttl, self._as_sent)
                # An entry from before the calls may have lasted only thanks to the longer lifetime.
                trusted_from = self._observations[0].call.at + max(used) if shorter else 0
                spent = self._replay(fix, lookups, self._paths, trusted_from)
                yield replace(self._priced(fix, spent), ttl_seconds=ttl)

    def keep_warm(self, expires: bool) -> Iterator[WhatIf]:
        """Nobody knows whether a caller will come back, so the cheap calls are paid for after every last call too."""
        idle = self._idle_entries() if expires else []
        if not idle:
            return
        lifetime = idle[0][0].lifetime or 0
        interval = lifetime - PING_MARGIN

        def pings(most: int) -> _Cost:
            spent = [(each, each.rates.read * tokens * min(most, gap // interval)) for each, tokens, gap, _ in idle]
            return _Cost(sum(tokens for _, tokens in spent), sum(t * (each.rates.price or 0) for each, t in spent))

        def rough_gain(most: int) -> float:
            saved = (
                tokens * (each.rates.write_for(lifetime) - each.rates.read)
                for each, tokens, gap, returns in idle
                if returns and lifetime < gap <= lifetime + most * interval
            )
            return sum(saved) - pings(most).tokens

        most = max(range(1, MAX_PINGS + 1), key=rough_gain)
        detail = (
            f"Keep an idle entry warm with a call for one token every {format_duration(interval)},"
            f" at most {'once' if most == 1 else f'{most} times'}"
        )

        def rewrite(index: int, lookup: Lookup) -> Lookup:
            pinged = self._observations[index].lifetime == lifetime and not lookup.rates.cache.best_effort
            return replace(lookup, kept_warm=most * interval) if pinged else lookup

        fix = Fix("keep_warm", "expired", detail, rewrite)
        calls, extra = self._replay(fix, self._rewritten(fix), self._paths), pings(most)
        yield self._priced(fix, _Cost(calls.tokens + extra.tokens, calls.usd + extra.usd))

    def _idle_entries(self) -> list[tuple[Lookup, int, float, bool]]:
        """For the calls of the shortest lifetime: the tokens of the last entry, its idle time, and if it was used."""
        lifetime, last_call = min(each.lifetime for each in self._own), self._observations[-1].call.at
        next_use: dict[tuple[object, Node], float] = {}
        idle = []
        for each, path in zip(reversed(self._observations), reversed(self._paths), strict=True):
            if not path.stops or each.call.rates.cache.best_effort:
                continue
            at, scope = each.call.at, each.lookup.scope
            used = next_use.get((scope, path.stops[-1].node), math.inf)
            gap = min(used, last_call) - at
            if each.counts and each.lifetime == lifetime and gap >= lifetime - PING_MARGIN:
                idle.append((replace(each.lookup, lifetime=lifetime), path.offered, gap, used < math.inf))
            next_use[scope, path.fork] = at
            for stop in path.stops:
                next_use[scope, stop.node] = at
        return idle

    def _reads_are_traced(self) -> bool:
        """A shorter lifetime can be judged only if it is known which call each read depended on."""
        pairs = zip(self._observations, self._examination.outcomes, strict=True)
        untraced = sum(max(each.call.read - outcome.expected, 0) for each, outcome in pairs if each.counts)
        return untraced <= self._actual.cache_read_tokens / 4

    def _rewritten(self, fix: Fix) -> list[Lookup]:
        return [
            fix.rewrite(index, each.lookup) if each.own or fix.in_all_routes else each.lookup
            for index, each in enumerate(self._observations)
        ]

    def _with_lifetime(self, ttl: int, lookups: Sequence[Lookup]) -> list[Lookup]:
        return [
            replace(lookup, lifetime=ttl) if observation.own and ttl in lookup.rates.writes else lookup
            for observation, lookup in zip(self._observations, lookups, strict=True)
        ]

    def _replay(self, fix: Fix, lookups: Sequence[Lookup], paths: Sequence[TreePath], trusted_from: float = 0) -> _Cost:
        """What the provider did against the model's expectation, it is taken to do again.

        Before `trusted_from`, though, a read that the model cannot explain is not counted on.
        """
        self._check_deadline()
        caches, reads = Caches(), []
        rows = zip(self._observations, self._examination.outcomes, lookups, paths, strict=True)
        for index, (observation, outcome, lookup, path) in enumerate(rows):
            read, seen = caches.readable(lookup, path), observation.call.read
            trusted = lookup.at >= trusted_from
            if outcome.beyond_the_model:
                if outcome.beyond_the_model != fix.cause:
                    read = min(read, seen)
            elif read == outcome.expected:
                read = seen if read or trusted else 0
            elif read > seen and lookup.rates.cache.best_effort and not outcome.expected:  # a new hit is only a chance
                read = seen + round(self._reliability * (read - seen))
            elif outcome.expected < read < seen and trusted:
                read = seen
            read = min(read, path.tokens if lookup.rates.automatic else path.offered)
            caches.keep(index, lookup, path, read)
            reads.append(read)
        return self._total(lookups, paths, reads)

    def _total(self, lookups: Sequence[Lookup], paths: Sequence[TreePath], reads: Sequence[int] | None) -> _Cost:
        tokens = usd = 0.0
        for index, observation in enumerate(self._observations):
            if observation.in_window:
                spent = cost(lookups[index], paths[index], observation.call.read if reads is None else reads[index])
                tokens, usd = tokens + spent, usd + spent * (observation.call.rates.price or 0)
        return _Cost(tokens, usd)

    def _priced(self, fix: Fix, spent: _Cost) -> WhatIf:
        tokens, usd = round(self._as_billed.tokens - spent.tokens, 4), round(self._as_billed.usd - spent.usd, 9)
        before = self._actual.net_saving_usd
        return WhatIf(
            fix.change,
            fix.detail,
            net_saving_usd=None if before is None else round(before + usd, 9) + 0.0,
            net_saving_tokens=round(self._actual.net_saving_tokens + tokens, 4) + 0.0,
            gain_usd=None if before is None else usd,
            gain_tokens=tokens,
            cause=fix.cause,
        )
