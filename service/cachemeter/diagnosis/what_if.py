"""Pricing a change, by replaying the calls with it made. The price covers every route that shares the entries."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from cachemeter.cache.replay import Caches, cost
from cachemeter.cache.tree import Lookup, TreePath, place
from cachemeter.diagnosis.findings import ExaminedCalls
from cachemeter.diagnosis.fixes import fixes_for
from cachemeter.diagnosis.fixes.fix import Fix
from cachemeter.diagnosis.fixes.traffic import other_lifetimes, staggered, with_lifetime
from cachemeter.diagnosis.report import WhatIf
from cachemeter.economics.figures import Figures
from cachemeter.times import HOUR

NOTABLE = 0.01  # of the missed tokens, for a finding to have its fixes tried; of the cost, for a gain to count
MAX_FINDINGS = 4  # whose fixes are tried
MIN_WRITES = 5  # calls whose writes have had their chance, before caching is said not to pay
PRIOR_HITS = 3  # hits that a best-effort cache is credited with, so that one miss does not condemn it

_NOT_OF_THE_PROMPT = ("unknown", "expired", "concurrent")  # a call that missed so would miss another entry too

# A fix may be worthless while entries expire, or while the calls come at once.
_COMPANIONS = {
    "with the 1h lifetime": with_lifetime(HOUR),
    "and let the first call begin its reply before sending the rest": staggered,
}


def what_ifs(
    examined: ExaminedCalls, actual: Figures, now: float | None, check_deadline: Callable[[], None]
) -> list[WhatIf]:
    """The best first. `off` and `ttl` are listed even where they would lose, since people ask about them."""
    replays = Replays(examined, actual, check_deadline)
    least = NOTABLE * sum(finding.tokens for finding in examined.findings)
    notable = [each for each in examined.findings_of_readers + examined.findings if each.tokens >= least]
    proposed = islice(filter(None, (fixes_for(finding, examined) for finding in notable)), MAX_FINDINGS)
    fixes = {fix.detail: fix for each in reversed(list(proposed)) for fix in each}
    priced = sorted(map(replays.at_its_best, fixes.values()), key=lambda change: change.gain)
    best = {change.change: change for change in priced if change.gain > 0}  # of each kind
    lifetimes = map(replays.priced, other_lifetimes(examined, expires=any(each.cause == "expired" for each in notable)))
    return sorted([*best.values(), *replays.off(now), *lifetimes], key=lambda change: -change.gain)


class Replays:
    """Replays of the examined calls, each with one change."""

    def __init__(self, examined: ExaminedCalls, actual: Figures, check_deadline: Callable[[], None]) -> None:
        self._examined, self._actual, self._check_deadline = examined, actual, check_deadline
        self._calls = examined.calls
        self._as_sent, self._paths = [each.lookup for each in self._calls], [each.path for each in self._calls]
        self._billed = [cost(each.lookup, each.path, each.call.read) for each in self._calls]
        tries = [
            each.call.read > 0
            for each, outcome in zip(self._calls, examined.outcomes, strict=True)
            if each.call.rates.cache.best_effort and outcome.expected
            if each.call.read or outcome.beyond_the_model in _NOT_OF_THE_PROMPT
        ]
        # How often a best-effort cache served an entry that was live.
        self._reliability = (sum(tries) + PRIOR_HITS) / (len(tries) + PRIOR_HITS)

    def priced(self, fix: Fix) -> WhatIf:
        return self._replay(fix, *self._rewritten(fix))

    def at_its_best(self, fix: Fix) -> WhatIf:
        """Joined to a companion, where that gains more than either alone."""
        lookups, paths = self._rewritten(fix)
        best, notable = self._replay(fix, lookups, paths), NOTABLE * self._actual.effective_tokens
        has_a_lifetime = any(each.layout.breakpoints for each in self._calls if each.counts)
        if fix.cause in ("expired", "concurrent") or (has_a_lifetime and best.gain_tokens >= notable):
            return best
        for words, companion in _COMPANIONS.items():
            both = fix._replace(detail=f"{fix.detail}, {words}")
            joined = self._replay(both, list(map(companion, self._calls, lookups)), paths)
            if joined.gain_tokens > best.gain_tokens + notable:
                alone = self._replay(both, list(map(companion, self._calls, self._as_sent)), self._paths)
                best = joined if joined.gain_tokens > alone.gain_tokens + notable else best
        return best

    def off(self, now: float | None) -> Iterator[WhatIf]:
        writes = [each for each in self._calls if each.counts and each.call.write and not each.call.rates.automatic]
        if not writes:
            return
        fix = Fix("off", None, "Turn caching off", lambda _, lookup: lookup, trusted_from=math.inf)
        change = self._replay(fix, self._as_sent, [replace(c.path, stops=()) if c.own else c.path for c in self._calls])
        if change.gain <= 0:
            yield change
        elif sum(now is None or each.call.at + each.lifetime <= now for each in writes) >= MIN_WRITES:
            causes = (finding.cause for finding in self._examined.findings if finding.cause != "first_use")
            yield replace(change, cause=next(causes, None))

    def _rewritten(self, fix: Fix) -> tuple[list[Lookup], list[TreePath]]:
        lookups = [fix.rewrite(c, c.lookup) if c.own or fix.in_all_routes else c.lookup for c in self._calls]
        pairs = zip(lookups, self._as_sent, strict=True)
        same_tree = all(new.layout is old.layout and new.min_tokens == old.min_tokens for new, old in pairs)
        return lookups, self._paths if same_tree else place(lookups)

    def _replay(self, fix: Fix, lookups: Sequence[Lookup], paths: Sequence[TreePath]) -> WhatIf:
        """What the provider did against the model's expectation, it is taken to do again."""
        self._check_deadline()
        caches, tokens, usd = Caches(), 0.0, 0.0
        for each, outcome, lookup, path in zip(self._calls, self._examined.outcomes, lookups, paths, strict=True):
            read, seen, surprise = caches.readable(lookup, path), each.call.read, outcome.beyond_the_model
            if surprise in _NOT_OF_THE_PROMPT:
                read = read if surprise == fix.cause else min(read, seen)
            elif read == outcome.expected:  # the fix changes nothing for this call, so it reads what it really read
                read = seen if read or lookup.at >= fix.trusted_from else 0
            elif lookup.rates.cache.best_effort and not seen:  # a new hit is only a chance
                read = round(self._reliability * read)
            read = min(read, path.tokens if lookup.rates.automatic else path.offered)
            caches.keep(each.index, lookup, path, read)
            if each.in_window:
                gain = self._billed[each.index] - cost(lookup, path, read)
                tokens, usd = tokens + gain, usd + gain * (lookup.rates.price or 0)

        net_usd = self._actual.net_saving_usd
        return WhatIf(
            fix.change,
            fix.detail,
            net_saving_usd=None if net_usd is None else round(net_usd + usd, 9) + 0.0,  # never -0.0
            net_saving_tokens=round(self._actual.net_saving_tokens + tokens, 4) + 0.0,
            gain_usd=None if net_usd is None else round(usd, 9),
            gain_tokens=round(tokens, 4),
            ttl_seconds=fix.ttl_seconds,
            cause=fix.cause,
        )
