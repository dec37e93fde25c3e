"""Calls become lookups of the cache model. What their usage shows outranks what their fingerprints suggest."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cachemeter.cache.layout import Breakpoint, Layout, common_depth, part_hash
from cachemeter.cache.reading import Reading, read, related_texts
from cachemeter.cache.replay import typical_wait
from cachemeter.cache.tree import Lookup
from cachemeter.diagnosis.by_size import MAX_DEPTH, Guess, SizedCall, guess_layouts
from cachemeter.economics.rates import PricedCall
from cachemeter.times import HOUR
from cachemeter.usage.fingerprint import BlockKind, Fingerprint

SIZE_ERROR = 1.5  # how far the tokens that bytes suggest may be from the true number
MAX_INNER_DEPTHS = 8  # at which breakpoints in front of the last one are looked for
GROWING_CALLS = 4  # a session whose unlisted tokens rise over this many calls is sending its history there


class UnpackedCall(Struct, gc=False):
    """A call that is given to the diagnosis."""

    call: PricedCall
    fingerprint: Fingerprint | None
    own: bool = True  # it is of the route that is diagnosed, not of one that shares its entries
    in_window: bool = True  # else it only shows what was in the cache


class ObservedCall(Struct, gc=False):
    """A call that the model can follow, by its fingerprint (`reading`) or else by its size (`guess`)."""

    call: PricedCall
    lookup: Lookup
    own: bool
    in_window: bool
    lifetime: int  # of what it writes last, or would write
    min_tokens: float  # the smallest prefix that its model caches
    reading: Reading | None = None
    guess: Guess | None = None
    unheeded: Literal["too_short", "marker_ignored"] | None = None  # why its markers had no effect

    @property
    def counts(self) -> bool:
        return self.own and self.in_window


def observe(records: Sequence[UnpackedCall]) -> list[ObservedCall]:
    """The records must be in time order. One with neither a fingerprint nor any use of the cache is left out."""
    lifetimes = _lifetimes(records)
    texts = related_texts(record.fingerprint for record in records if record.fingerprint)
    readings: dict[int, Reading] = {}
    sized: dict[int, SizedCall] = {}
    for index, record in enumerate(records):
        call, fingerprint = record.call, record.fingerprint
        if call.rates.writes_hidden:
            continue
        if fingerprint and not fingerprint.server_state:
            reading = read(fingerprint, call.rates.cache, texts)
            if reading.hashes:
                readings[index] = reading
        elif offered := call.read + missed(call):
            sized[index] = SizedCall(call, offered, lifetimes[index], _ready(call), _scope(call))

    guesses = dict(zip(sized, guess_layouts(list(sized.values())), strict=True))
    measured = _Measurements([(records[index].call, reading) for index, reading in readings.items()])
    minimums, observations = _Minimums(records), []
    for index, record in enumerate(records):
        call, known, guess = record.call, readings.get(index), guesses.get(index)
        if known:
            layout = measured.layout(call, known, lifetimes[index])
        elif guess:
            layout = guess.layout
        else:
            continue
        unheeded = minimums.why_unheeded(call, layout)
        minimum = minimums.of(call)
        lookback = call.rates.cache.lookback if known else None
        lookup = Lookup(
            layout, call.rates, call.at, _ready(call), _scope(call), math.inf if unheeded else minimum, lookback
        )
        observations.append(
            ObservedCall(call, lookup, record.own, record.in_window, lifetimes[index], minimum, known, guess, unheeded)
        )
    return _with_unlisted_history(observations)


def missed(call: PricedCall) -> int:
    return call.rates.missed(call.uncached, call.write)


def prompt_tokens(call: PricedCall) -> int:
    return call.uncached + call.write + call.read


def _scope(call: PricedCall) -> tuple[str, str | None, int | None]:
    return call.rates.model, call.region, call.account


def _ready(call: PricedCall) -> float:
    if not call.timed:
        return call.at
    return call.at + (typical_wait(prompt_tokens(call)) if call.ttft_ms is None else call.ttft_ms / 1000)


def _lifetimes(records: Sequence[UnpackedCall]) -> list[int]:
    """A call that only reads does not say which lifetime it asks for, so the nearest write of its route speaks."""

    def key(record: UnpackedCall) -> tuple[bool, str]:
        return record.own, record.call.rates.model

    def written(call: PricedCall) -> int:
        if call.write_1h + call.write_12h < call.write:
            return call.rates.ttl
        return 12 * HOUR if call.write_12h else HOUR

    latest = {key(record): written(record.call) for record in reversed(records) if record.call.write}
    lifetimes = []
    for record in records:
        call = record.call
        if call.rates.automatic:
            lifetimes.append(max(call.rates.cache.lifetime or 0, call.rates.ttl))
        elif call.write:
            lifetimes.append(written(call))
            latest[key(record)] = lifetimes[-1]
        else:
            lifetimes.append(latest.get(key(record), call.rates.ttl))
    return lifetimes


class _Minimums:
    """The smallest prefix that each model caches: as its rules say, unless it was seen to cache a smaller one."""

    def __init__(self, records: Sequence[UnpackedCall]) -> None:
        self._smallest: dict[str, float] = {}
        for record in records:
            call = record.call
            if cached := call.read or call.write:
                self._smallest[call.rates.model] = min(self._smallest.get(call.rates.model, cached), cached)

    def of(self, call: PricedCall) -> float:
        return min(call.rates.cache.min_tokens, self._smallest.get(call.rates.model, math.inf))

    def why_unheeded(self, call: PricedCall, layout: Layout) -> Literal["too_short", "marker_ignored"] | None:
        if call.read or call.write or call.rates.automatic or not layout.breakpoints:
            return None
        marked = sum(layout.sizes[: layout.breakpoints[-1].depth])
        least = max(marked / SIZE_ERROR, prompt_tokens(call) - SIZE_ERROR * (prompt_tokens(call) - marked))
        return "too_short" if least < self.of(call) else "marker_ignored"


class _Measurements:
    """The sizes of prefixes, in tokens, as far as the calls' usage gives them."""

    def __init__(self, calls: Sequence[tuple[PricedCall, Reading]]) -> None:
        self._inner: dict[tuple[str, bytes], int] = {}  # by the model and the hashes in front of a breakpoint
        explained = {(call.rates.model, call.read + call.write) for call, _ in calls if not call.rates.automatic}
        sent: set[int] = set()  # the hashes of blocks without sizes
        for index, (call, reading) in enumerate(calls):
            model, depth = call.rates.model, None
            # A read that is not the size of any call's last entry shows a breakpoint in front of that one.
            if call.read and missed(call) and (model, call.read) not in explained:
                if not reading.has_sizes:  # it read what it shares with the call before, if the next block is new
                    shared = common_depth(reading.hashes.tobytes(), calls[index - 1][1].hashes.tobytes())
                    depth = shared if sent.isdisjoint(reading.hashes[shared : shared + 1]) else None
                elif not call.rates.automatic:
                    depth = self._depth_read(call, reading)
                    explained.add((model, call.read))
            if depth:
                self._inner.setdefault((model, reading.hashes[:depth].tobytes()), call.read)
            if not reading.has_sizes:
                sent.update(reading.hashes)
        depths = Counter(len(hashes) // reading.hashes.itemsize for _, hashes in self._inner)
        self._inner_depths = sorted(depth for depth, _ in depths.most_common(MAX_INNER_DEPTHS))

    def _depth_read(self, call: PricedCall, reading: Reading) -> int | None:
        *inner, last = (each.depth for each in self._breakpoints(call, reading, 0))
        ends = list(accumulate(reading.sizes[:last], initial=0))
        wanted = ends[-1] * call.read / (call.read + call.write)
        depths = inner if reading.fingerprint.whole else range(1, last)
        depth = min(depths, key=lambda depth: abs(ends[depth] - wanted), default=0)
        return depth if wanted / SIZE_ERROR < ends[depth] < wanted * SIZE_ERROR else None

    def _known(self, call: PricedCall, reading: Reading, end: int, tokens: float) -> list[tuple[int, float]]:
        """The depth and tokens of each measured prefix that is shorter than the given one."""
        sizes = ((d, self._inner.get((call.rates.model, reading.hashes[:d].tobytes()))) for d in self._inner_depths)
        return [(depth, size) for depth, size in sizes if size and depth < end and size < tokens]

    def layout(self, call: PricedCall, reading: Reading, lifetime: int) -> Layout:
        whole, end = reading.fingerprint.whole, len(reading.hashes)
        total, cached = prompt_tokens(call), call.read + call.write
        # A plain list of blocks may leave out the end of the prompt.
        at_most = SIZE_ERROR * sum(reading.sizes) / call.rates.cache.bytes_per_token or total
        listed = total if whole or BlockKind.MEDIA in reading.kinds else min(total, at_most)
        if call.rates.automatic:
            listed = max(listed, cached)
            known = [*self._known(call, reading, end, listed), (end, listed)]
            return reading.layout(known, [Breakpoint(d, lifetime, measured=True) for d, _ in known], total - listed)

        breakpoints = self._breakpoints(call, reading, lifetime)
        if not cached:
            return reading.layout([(end, listed)], breakpoints, total - listed)

        *inner, last = breakpoints
        by_depth = {each.depth: each for each in inner}
        known = [(d, size) for d, size in self._known(call, reading, last.depth, cached) if d in by_depth or not whole]
        for depth, _ in known:
            stated = by_depth[depth].lifetime if whole else HOUR if call.write_1h else lifetime
            by_depth[depth] = Breakpoint(depth, stated, measured=True)
        by_depth[last.depth] = Breakpoint(last.depth, lifetime if call.write else last.lifetime, measured=True)
        known += [(last.depth, cached), (end, total)]
        return reading.layout(known, sorted(by_depth.values()), 0)

    @staticmethod
    def _breakpoints(call: PricedCall, reading: Reading, lifetime: int) -> tuple[Breakpoint, ...]:
        if not reading.fingerprint.whole:
            return (Breakpoint(len(reading.hashes), lifetime),)
        breakpoints = reading.breakpoints(call.rates, lifetime if call.write else call.rates.ttl)
        if breakpoints or not call.read + call.write:
            return breakpoints
        # A gateway added the marker. It is at the block's end that best fits the usage.
        ends = list(accumulate(reading.sizes))
        wanted = ends[-1] * (call.read + call.write) / prompt_tokens(call)
        after = min(bisect_left(ends, wanted), len(ends) - 1)
        part = min(max(after - 1, 0), after, key=lambda part: abs(ends[part] - wanted))
        return (Breakpoint(reading.block_of(part).stop, lifetime),)


def _with_unlisted_history(observations: list[ObservedCall]) -> list[ObservedCall]:
    """A plain list of blocks may hide a conversation: folded into its last block, or left out behind the marker."""
    sessions: defaultdict[object, list[int]] = defaultdict(list)
    for index, each in enumerate(observations):
        if each.reading and not each.reading.fingerprint.whole:
            folded, hashes = each.reading.fingerprint.folded, each.reading.hashes
            if folded or each.call.session is not None:
                last_stable = hashes[-2] if folded and len(hashes) > 1 else hashes[-1]
                sessions[each.call.session, folded, last_stable].append(index)

    result = list(observations)
    for number, indexes in enumerate(sessions.values()):
        session = [observations[index] for index in indexes]
        for index, each, layout in zip(indexes, session, _grown(session, number), strict=False):
            result[index] = replace(each, lookup=replace(each.lookup, layout=layout))
    return result


def _grown(session: list[ObservedCall], number: int) -> Iterator[Layout]:
    """The session's layouts, with a part for each step by which its hidden history grew. None if it has none."""
    layouts = [each.lookup.layout for each in session]
    folded = bool(session[0].reading and session[0].reading.fingerprint.folded)
    rises = len(layouts) >= GROWING_CALLS and all(a.unlisted < b.unlisted for a, b in pairwise(layouts))
    if not folded and (not rises or session[0].call.rates.automatic):
        return
    totals: list[float] = []
    for layout in layouts:
        end = len(layout.hashes)
        start = end - 1 if folded else end  # of the hidden history
        listed, total = sum(layout.sizes[:start]), round(sum(layout.sizes) + (0 if folded else layout.unlisted))
        totals = [*(earlier for earlier in totals[-MAX_DEPTH:] if listed < earlier < total), total]
        steps = Layout.of((part_hash(number, round(b)), max(b - a, 0)) for a, b in pairwise([listed, *totals]))
        grown = layout.spliced(start, end, steps)
        yield grown if folded else replace(grown, unlisted=0)
