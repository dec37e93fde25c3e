"""Replaying a route's calls with one thing changed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from cachemeter.diagnosis.by_prefix import Prompt, place_by_prefix
from cachemeter.diagnosis.by_size import MANY
from cachemeter.diagnosis.causes import CONCURRENT, EXPIRED, SINGLE_USE, Tally
from cachemeter.diagnosis.copies import Cache, keep
from cachemeter.diagnosis.entries import Entry, Lookup, trace_paths
from cachemeter.diagnosis.report import Change, WhatIf
from cachemeter.economics.figures import Figures, figures
from cachemeter.economics.plan import lasting
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import Totals, Usage
from cachemeter.times import format_duration
from cachemeter.usage.prefix import Prefix

NOTABLE = 0.01  # the share of the missed tokens that a cause needs before its cure is tried
MIN_PREFIX = 1024  # tokens: most models cache nothing shorter


class Replays:
    """The lookups before `start` only warm the cache."""

    def __init__(self, lookups: list[Lookup], start: int, prompts: list[Prompt], actual: Figures) -> None:
        self._lookups, self._start, self._prompts, self._actual = lookups, start, prompts, actual
        self._window = lookups[start:]

    def what_if(self, tally: Tally) -> list[WhatIf]:
        notable = {why for why, tokens in tally.tokens.items() if tokens >= NOTABLE * tally.tokens.total()}
        changes = [*self._off(), *self._lifetimes(longer=EXPIRED in notable)]
        if CONCURRENT in notable:
            detail = "Let the first call of a burst begin its reply before sending the rest"
            changes.append(self._priced("stagger", detail, self._replay(self._lookups, staggered=True)))
        # These two are one layout among many, so they are worth a mention only if they help.
        if any(why.cause == "prefix_changed" for why in notable):
            changes += [change for change in self._reorder() if change.gain > 0]
        if any(why == SINGLE_USE or why.cause in ("prefix_changed", "unknown") for why in notable):
            changes += [change for change in self._move_breakpoint() if change.gain > 0]
        return sorted(changes, key=lambda change: -change.gain)

    def _off(self) -> Iterator[WhatIf]:
        if any(lookup.call.write and not lookup.call.rates.automatic for lookup in self._window):
            yield self._against_actual("off", "Turn caching off", 0.0, 0.0)

    def _lifetimes(self, longer: bool) -> Iterator[WhatIf]:
        window = self._window
        if not window or 2 * sum(lookup.call.timed for lookup in window) < len(window):
            return
        used = {lookup.lifetime for lookup in window}
        # A shorter lifetime can be judged only if it is known which call each read depended on.
        traced = sum(lookup.read for lookup in window if lookup.lucky) <= self._actual.cache_read_tokens / 4
        offered = {ttl for rates in {lookup.call.rates for lookup in window} for ttl in rates.writes}
        for ttl in sorted(offered):
            if (longer and ttl > min(used) and ttl >= max(used)) or (traced and ttl < max(used)):
                detail = f"Use the {format_duration(ttl)} cache lifetime"
                yield replace(self._priced("ttl", detail, self._replay(self._lookups, lifetime=ttl)), ttl_seconds=ttl)

    def _reorder(self) -> Iterator[WhatIf]:
        costs: Counter[tuple[str, ...]] = Counter()
        for lookup in self._window:
            if lookup.edit and lookup.edit.versions:
                costs[lookup.edit.blocks] += round(lookup.edit.share * (lookup.tokens - lookup.read))
        if not costs:
            return
        blocks = costs.most_common(1)[0][0]
        # By hash, not by name: before a block was put in front, its name belonged to another.
        edits = [lookup.edit for lookup in self._lookups if lookup.edit]
        moved = {version for edit in edits if set(edit.blocks) <= set(blocks) for version in edit.versions}
        prompts = {prompt.lookup: _without(prompt, moved) for prompt in self._prompts}
        place_by_prefix(prompts.values(), find_edits=False)
        trace_paths([prompt.lookup for prompt in prompts.values()])
        lookups = [prompts[lookup].lookup if lookup in prompts else lookup for lookup in self._lookups]
        detail = f"Move {' and '.join(blocks)} behind the cache breakpoint"
        yield self._priced("reorder", detail, self._replay(lookups))

    def _move_breakpoint(self) -> Iterator[WhatIf]:
        heads = _shared_heads(self._lookups)
        cuts = [heads[lookup.entry] for lookup in self._window if not lookup.call.rates.automatic]
        for head, _ in Counter(filter(None, cuts)).most_common(1):
            where = f"up to {head.block}, " if head.block else ""
            detail = f"Cache only the shared head ({where}about {head.tokens:,} tokens)"
            lookups = [_cut(lookup, heads[lookup.entry]) for lookup in self._lookups]
            yield self._priced("move_breakpoint", detail, self._replay(lookups))

    def _replay(self, lookups: Sequence[Lookup], lifetime: int | None = None, staggered: bool = False) -> Usage:
        caches: defaultdict[object, Cache] = defaultdict(dict)
        bursts: dict[Entry, float] = {}  # when each one's first call began its reply
        rates_for = cache(lasting)
        usage: Usage = {}
        for place, lookup in enumerate(lookups):
            call, held, read = lookup.call, caches[lookup.cache], 0
            ttl = lifetime if lifetime in call.rates.writes else None
            for entry in lookup.path:
                if (copy := held.get(entry)) and copy.ready <= call.at <= copy.expires:
                    read = lookup.tokens if entry is lookup.entry else min(entry.tokens, lookup.tokens)
                    break
            if read < lookup.read and lookup.lucky:
                read = lookup.read
            if read > lookup.read and (lookup.unlucky or read <= lookup.read + lookup.slack):
                read = lookup.read
            leads = staggered and bursts.get(lookup.entry, 0) < call.at
            if leads:  # the rest of its burst waits for it, though not for one another
                bursts[lookup.entry] = lookup.ready
            keep(held, lookup, read, call.at if leads else lookup.ready, ttl)
            if place >= self._start:
                write = 0 if call.rates.automatic else lookup.tokens - read
                uncached = call.uncached + call.write + call.read - write - read
                if ttl or write != call.write or read != call.read:
                    rates = rates_for(call.rates, ttl or lookup.lifetime)
                    call = PricedCall(rates, call.at, uncached, write, 0, 0, read)
                (usage.get(call.rates) or usage.setdefault(call.rates, Totals())).count(call)
        return usage

    def _priced(self, change: Change, detail: str, usage: Usage) -> WhatIf:
        result = figures(usage)
        return self._against_actual(change, detail, result.net_saving_usd or 0.0, result.net_saving_tokens)

    def _against_actual(self, change: Change, detail: str, usd: float, tokens: float) -> WhatIf:
        actual = self._actual
        gain_tokens = round(tokens - actual.net_saving_tokens, 4)
        if actual.net_saving_usd is None:
            return WhatIf(change, detail, None, tokens, None, gain_tokens)
        return WhatIf(change, detail, usd, tokens, round(usd - actual.net_saving_usd, 9), gain_tokens)


def _shortened(lookup: Lookup, tokens: int, read: int, entry: Entry, path: tuple[Entry, ...]) -> Lookup:
    shorter = Lookup(lookup.call, tokens, read, lookup.slack, lookup.lifetime, lookup.ready, entry, path)
    shorter.lucky, shorter.unlucky = lookup.lucky, lookup.unlucky
    return shorter


def _without(prompt: Prompt, moved: set[int]) -> Prompt:
    lookup, prefix = prompt.lookup, prompt.prefix
    tokens, read = lookup.tokens, lookup.read
    for version in moved.intersection(prefix.hashes):
        if len(prefix.hashes) > 1 + prompt.folded:
            place, per_kib = prefix.hashes.index(version), tokens / (sum(prefix.kib) or 1)
            names, hashes, kib = prefix
            size = min(round(per_kib * kib[place]), tokens - 1)
            if read > per_kib * (sum(kib[:place]) + sum(kib[place:]) / 2):
                read = max(read - size, 0)
            tokens -= size
            after = place + 1
            prefix = Prefix(names[:place] + names[after:], hashes[:place] + hashes[after:], kib[:place] + kib[after:])
    return Prompt(_shortened(lookup, tokens, min(read, tokens), lookup.entry, ()), prefix, prompt.folded)


def _shared_heads(lookups: Sequence[Lookup]) -> dict[Entry, Entry | None]:
    """For each entry, the longest part of it that many different prompts begin with."""
    seen: dict[Entry, None] = {}  # parents first
    for lookup in lookups:
        climbed = []
        entry: Entry | None = lookup.entry
        while entry is not None and entry not in seen:
            climbed.append(entry)
            entry = entry.parent
        seen.update(dict.fromkeys(reversed(climbed)))
    branches = Counter(entry.parent for entry in seen)
    heads: dict[Entry, Entry | None] = {}
    for entry in seen:
        inherited = heads[entry.parent] if entry.parent else None
        heads[entry] = entry if branches[entry] >= MANY and entry.tokens >= MIN_PREFIX else inherited
    return heads


def _cut(lookup: Lookup, head: Entry | None) -> Lookup:
    if lookup.call.rates.automatic:
        return lookup
    if head is None:
        return _shortened(lookup, 0, 0, lookup.entry, ())
    tokens = min(head.tokens, lookup.tokens)
    shorter = _shortened(lookup, tokens, min(lookup.read, tokens), head, (head,))
    shorter.unlucky &= head.stored
    return shorter
