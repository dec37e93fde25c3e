"""Pricing a change, by replaying the calls with it made. The price covers every route that shares the entries."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.replay import Caches, cost
from cachemeter.cache.tree import Lookup, TreePath, place
from cachemeter.diagnosis.causes import Outcome
from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls
from cachemeter.diagnosis.fixes import fixes_for
from cachemeter.diagnosis.fixes.fix import Fix
from cachemeter.diagnosis.fixes.traffic import other_lifetimes, staggered, with_lifetime
from cachemeter.diagnosis.observations import ObservedCall
from cachemeter.diagnosis.report import WhatIf
from cachemeter.diagnosis.timeline import Timeline
from cachemeter.economics.figures import Figures
from cachemeter.economics.rates import PricedCall
from cachemeter.times import HOUR

NOTABLE = 0.01  # of the missed tokens, for a finding to have its fixes tried; of the cost, for a gain to count
MAX_FINDINGS = 4  # whose fixes are tried
MIN_WRITES = 5  # calls whose writes have had their chance, before caching is said not to pay
PRIOR_HITS = 3  # hits that a best-effort cache is credited with, so that one miss does not condemn it
ENOUGH_TRIES = 10  # of a best-effort cache, before they say how often it serves a live entry

_NOT_OF_THE_PROMPT = ("unknown", "expired", "concurrent")  # a call that missed so would miss another entry too

# A fix may be worthless while entries expire, or while the calls come at once.
_COMPANIONS = {
    "with the 1h lifetime": with_lifetime(HOUR),
    "and let the first call begin its reply before sending the rest": staggered,
}


def what_ifs(
    examined: ExaminedCalls, timeline: Timeline, actual: Figures, now: float | None, check_deadline: Callable[[], None]
) -> list[WhatIf]:
    """The best first. `off` and `ttl` are listed even where they would lose, since people ask about them."""
    replays = Replays(examined, actual, check_deadline, timeline.is_priced)
    ongoing = [finding for finding in examined.findings if finding not in timeline.ended]
    least = NOTABLE * sum(finding.tokens for finding in ongoing)
    notable = [finding for finding in examined.findings_of_readers + ongoing if finding.tokens >= least]
    if examined.lifetime_is_unknown:
        notable = [finding for finding in notable if finding.cause != "expired"]

    best_of_kind: dict[str, WhatIf] = {}
    for fix, finding in _proposals(notable, examined):
        change = replace(replays.at_its_best(fix), requests=timeline.calls_priced(finding))
        rival = best_of_kind.get(change.change)
        if change.gain > 0 and (rival is None or change.gain >= rival.gain):
            best_of_kind[change.change] = change

    expires = any(finding.cause == "expired" for finding in notable)
    for_all_calls = [*replays.off(now, ongoing), *map(replays.priced, other_lifetimes(examined, expires))]
    if examined.lifetime_is_unknown:  # these depend on what the writes cost, and on how long they last
        for_all_calls = []
    changes = [*best_of_kind.values(), *(replace(each, requests=timeline.calls_priced()) for each in for_all_calls)]
    return sorted(changes, key=lambda change: -change.gain)


def _proposals(findings: list[CacheFinding], examined: ExaminedCalls) -> list[tuple[Fix, CacheFinding]]:
    """The fixes of the first few findings that have any. One that several propose is taken from the first."""
    proposals: dict[str, tuple[Fix, CacheFinding]] = {}
    findings_left = MAX_FINDINGS
    for finding in findings:
        if findings_left and (fixes := fixes_for(finding, examined)):
            proposals = {fix.detail: (fix, finding) for fix in fixes} | proposals
            findings_left -= 1
    return list(proposals.values())


class _Traffic(NamedTuple):
    """A lookup and its path for each of the examined calls."""

    lookups: Sequence[Lookup]
    paths: Sequence[TreePath]


class Replays:
    """Replays of the examined calls, each with one change."""

    def __init__(
        self,
        examined: ExaminedCalls,
        actual: Figures,
        check_deadline: Callable[[], None] = lambda: None,
        is_priced: Callable[[PricedCall], bool] = lambda _: True,
    ) -> None:
        self._calls, self._outcomes = examined.calls, examined.outcomes
        self._actual, self._check_deadline = actual, check_deadline
        self._as_sent = _Traffic([each.lookup for each in self._calls], [each.path for each in self._calls])
        self._billed = {  # the calls whose gain counts, and what each cost
            each: cost(each.lookup, each.path, each.call.read)
            for each in self._calls
            if each.in_window and is_priced(each.call)
        }
        were_served = [  # for each time that a best-effort cache had a live entry for a call
            each.call.read > 0
            for each, outcome in zip(self._calls, self._outcomes, strict=True)
            if each.call.rates.cache.best_effort and outcome.expected
            if each.call.read or outcome.surprise in _NOT_OF_THE_PROMPT
        ]
        self._reliability = (sum(were_served) + PRIOR_HITS) / (len(were_served) + PRIOR_HITS)
        self._reliability_is_known = len(were_served) >= ENOUGH_TRIES

    def priced(self, fix: Fix) -> WhatIf:
        return self._replay(fix, self._rewritten(fix))

    def at_its_best(self, fix: Fix) -> WhatIf:
        """Joined to a companion, where that gains more than either alone."""
        fixed = self._rewritten(fix)
        best, notable = self._replay(fix, fixed), NOTABLE * self._actual.effective_tokens
        has_a_lifetime = any(each.layout.breakpoints for each in self._calls if each.counts)
        if fix.cause in ("expired", "concurrent") or (has_a_lifetime and best.gain_tokens >= notable):
            return best
        for words, companion in _COMPANIONS.items():
            both = fix._replace(detail=f"{fix.detail}, {words}")
            joined = self._replay(both, _Traffic(list(map(companion, self._calls, fixed.lookups)), fixed.paths))
            if joined.gain_tokens > best.gain_tokens + notable:
                only_the_companion = list(map(companion, self._calls, self._as_sent.lookups))
                alone = self._replay(both, _Traffic(only_the_companion, self._as_sent.paths))
                best = joined if joined.gain_tokens > alone.gain_tokens + notable else best
        return best

    def off(self, now: float | None, findings: list[CacheFinding]) -> Iterator[WhatIf]:
        """It is said to cure the first of the findings that is a fault."""
        writes = [each for each in self._calls if each.counts and each.call.write and not each.call.rates.automatic]
        if not writes:
            return
        fix = Fix("off", None, "Turn caching off", lambda _, lookup: lookup, trusted_from=math.inf)
        unmarked = [replace(each.path, stops=()) if each.own else each.path for each in self._calls]
        change = self._replay(fix, _Traffic(self._as_sent.lookups, unmarked))
        if change.gain <= 0:
            yield change
        elif sum(now is None or each.call.at + each.lifetime <= now for each in writes) >= MIN_WRITES:
            yield replace(change, cause=next((each.cause for each in findings if each.cause != "first_use"), None))

    def _rewritten(self, fix: Fix) -> _Traffic:
        lookups = [
            fix.rewrite(each, each.lookup) if each.own or fix.in_all_routes else each.lookup for each in self._calls
        ]
        pairs = zip(lookups, self._as_sent.lookups, strict=True)
        same_tree = all(new.layout is old.layout and new.min_tokens == old.min_tokens for new, old in pairs)
        return _Traffic(lookups, self._as_sent.paths if same_tree else place(lookups))

    def _replay(self, fix: Fix, traffic: _Traffic) -> WhatIf:
        self._check_deadline()
        caches, tokens, usd, counts_on_luck = Caches(), 0.0, 0.0, False
        for each, outcome, lookup, path in zip(self._calls, self._outcomes, *traffic, strict=True):
            read = self._likely_read(fix, each, outcome, caches.readable(lookup, path))
            read = min(read, path.tokens if lookup.rates.automatic else path.offered)
            caches.keep(each.index, lookup, path, read)
            if each in self._billed:
                gain = self._billed[each] - cost(lookup, path, read)
                tokens, usd = tokens + gain, usd + gain * (lookup.rates.price or 0)
                counts_on_luck |= read > each.call.read and lookup.rates.cache.best_effort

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
            at_most=counts_on_luck and not self._reliability_is_known,
        )

    def _likely_read(self, fix: Fix, observed: ObservedCall, outcome: Outcome, readable: int) -> int:
        """What the provider did against the model's expectation, it is taken to do again."""
        really_read = observed.call.read
        if outcome.surprise in _NOT_OF_THE_PROMPT:
            is_cured = outcome.surprise == fix.cause != "unknown"
            return readable if is_cured else min(readable, really_read)
        if readable == outcome.expected:  # the fix changes nothing for this call
            return really_read if readable or observed.call.at >= fix.trusted_from else 0
        if observed.call.rates.cache.best_effort and not really_read:  # a new hit is only a chance
            return round(self._reliability * readable)
        return readable
