"""Calls become lookups of the cache model. What their usage shows outranks what their fingerprints suggest."""

import math
from collections.abc import Sequence

from msgspec import Struct

from cachemeter.cache.layout import Layout
from cachemeter.cache.reading import Reading, cut_texts, read
from cachemeter.cache.replay import automatic_lifetime, typical_wait
from cachemeter.cache.tree import Lookup, TreePath, place
from cachemeter.diagnosis.by_fingerprint import SIZE_ERROR, FingerprintedCall, measure_layouts
from cachemeter.diagnosis.by_size import SizedCall, guess_layouts
from cachemeter.diagnosis.report import Evidence
from cachemeter.economics.rates import PricedCall
from cachemeter.times import HOUR
from cachemeter.usage.fingerprint import Fingerprint


class UnpackedCall(Struct, gc=False):
    """A call that is given to the diagnosis."""

    call: PricedCall
    fingerprint: Fingerprint | None
    own: bool = True  # it is of the route that is diagnosed, not of one that shares its entries
    in_window: bool = True  # else it only shows what was in the cache


class ObservedCall(Struct, gc=False, eq=False):
    """A call that the model can follow."""

    index: int  # among the observed calls, which are in time order
    call: PricedCall
    own: bool
    in_window: bool
    lookup: Lookup
    path: TreePath
    lifetime: int  # of what it writes last, or would write
    min_tokens: float  # the smallest prefix that its model caches
    reading: Reading | None  # None if its layout is guessed from its size
    needs: Evidence | None  # without this field, tokens that look new in a guessed layout may not be

    @property
    def counts(self) -> bool:
        return self.own and self.in_window

    @property
    def layout(self) -> Layout:
        return self.lookup.layout

    @property
    def has_sizes(self) -> bool:
        """Whether a fingerprint gives the bytes of its parts."""
        return self.reading is not None and self.reading.has_sizes

    @property
    def write_price(self) -> float:
        """Of a token that it writes, as a multiple of plain input."""
        return self.call.rates.write_for(self.lifetime)

    @property
    def marker_ignored(self) -> bool:
        """Nothing was cached, though the marked prefix is long enough even if its size, or the rest's, is misjudged."""
        if self.call.offered:
            return False
        marked, prompt = self.layout.tokens(self.layout.last_breakpoint), self.call.prompt
        return max(marked / SIZE_ERROR, prompt - SIZE_ERROR * (prompt - marked)) > self.min_tokens


def observe(records: Sequence[UnpackedCall]) -> list[ObservedCall]:
    """The records must be in time order. One with neither a fingerprint nor any use of the cache is left out."""
    texts = cut_texts(record.fingerprint for record in records if record.fingerprint)
    lifetimes, smallest = _lifetimes(records), _smallest_entries(records)
    fingerprinted, sized, readings = {}, {}, {}
    for at, (record, lifetime) in enumerate(zip(records, lifetimes, strict=True)):
        call, fingerprint = record.call, record.fingerprint
        if call.rates.writes_hidden:
            continue
        if fingerprint and not fingerprint.server_state and (got := read(fingerprint, call.rates.cache, texts)).hashes:
            fingerprinted[at], readings[at] = FingerprintedCall(call, got, lifetime), got
        elif call.offered:
            sized[at] = SizedCall(call, call.offered, lifetime, _ready(call), _scope(call))

    guesses = dict(zip(sized, guess_layouts(list(sized.values())), strict=True))
    layouts = dict(zip(fingerprinted, measure_layouts(list(fingerprinted.values())), strict=True))
    lookups, minimums = {}, {}
    for at in sorted(layouts | guesses):
        call, rules = records[at].call, records[at].call.rates.cache
        minimums[at] = min(rules.min_tokens, smallest.get(call.rates.model, math.inf))
        layout, lookback = (layouts[at], rules.lookback) if at in layouts else (guesses[at].layout, None)
        least = minimums[at] if call.offered else math.inf  # whatever its markers say, it stored nothing
        lookups[at] = Lookup(layout, call.rates, call.at, _ready(call), _scope(call), least, lookback)

    observed = []
    for index, (at, path) in enumerate(zip(lookups, place(list(lookups.values())), strict=True)):
        record, needs = records[at], guesses[at].needs if at in guesses else None
        observed.append(
            ObservedCall(
                index=index,
                call=record.call,
                own=record.own,
                in_window=record.in_window,
                lookup=lookups[at],
                path=path,
                lifetime=lifetimes[at],
                min_tokens=minimums[at],
                reading=readings.get(at),
                needs=needs,
            )
        )
    return observed


def _scope(call: PricedCall) -> tuple[str, str | None, int | None]:
    return call.rates.model, call.region, call.account


def _ready(call: PricedCall) -> float:
    """When the call's writes could be read. Calls without a time are taken to wait for one another."""
    if not call.timed:
        return call.at
    return call.at + (typical_wait(call.prompt) if call.ttft_ms is None else call.ttft_ms / 1000)


def _lifetimes(records: Sequence[UnpackedCall]) -> list[int]:
    """A call that only reads does not say which lifetime it asks for, so it has that of its route's nearest write."""

    def written(call: PricedCall) -> int:
        if call.write_1h + call.write_12h < call.write:
            return call.rates.ttl
        return 12 * HOUR if call.write_12h else HOUR

    latest = {(each.own, each.call.rates.model): written(each.call) for each in reversed(records) if each.call.write}
    lifetimes = []
    for record in records:
        rates, key = record.call.rates, (record.own, record.call.rates.model)
        if record.call.write:
            latest[key] = written(record.call)
        lifetimes.append(automatic_lifetime(rates) if rates.automatic else latest.get(key, rates.ttl))
    return lifetimes


def _smallest_entries(records: Sequence[UnpackedCall]) -> dict[str, int]:
    """By model. One that was seen to cache a prefix has a minimum of no more than that, whatever its rules say."""
    entries = [(each.call.read or each.call.write, each.call.rates.model) for each in records]
    return {model: tokens for tokens, model in sorted(entries, reverse=True) if tokens}
