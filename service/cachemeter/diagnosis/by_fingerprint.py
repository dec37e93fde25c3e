"""The layout of calls that have a fingerprint. Usage gives the tokens at a few depths, and bytes divide the rest."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.layout import Breakpoint, Layout, block_of, common_depth, part_hash
from cachemeter.cache.reading import Reading
from cachemeter.diagnosis.by_size import MAX_DEPTH
from cachemeter.economics.rates import PricedCall
from cachemeter.usage.fingerprint import BlockKind

SIZE_ERROR = 1.5  # how far the tokens that bytes suggest may be from the true number
DENSITY_RANGE = 2.5  # numbers take up to so many times the tokens of as many bytes of prose
TOOLS_DENSITY = 6  # and a few tools up to so many, with the prompt that a provider adds for them
RECURRING = 3  # reads of one size, which are then no chance miss of a best-effort cache
MAX_INNER_DEPTHS = 8  # at which entries in front of a call's last one are looked for
GROWING_CALLS = 4  # a session whose unlisted tokens rise over this many calls is sending its history there
DAMPING = 0.01  # draws the messages' tokens a byte towards the rest's, where their sizes vary too little to tell


class FingerprintedCall(NamedTuple):
    call: PricedCall
    reading: Reading
    lifetime: int


def measure_layouts(calls: Sequence[FingerprintedCall]) -> list[Layout]:
    """A layout for each call. They must be in time order."""
    inner, density = _InnerEntries(calls), _message_density(calls)
    layouts = [_layout(each, inner.of(each), density) for each in calls]
    for session in _sessions_of_plain_lists(calls):
        for index, layout in _with_hidden_history(session, calls[session[0]], layouts):
            layouts[index] = layout
    return layouts


def _layout(sent: FingerprintedCall, inner: dict[int, int], density: float) -> Layout:
    """`inner` gives the tokens at some depths, where other calls read an entry."""
    call, reading, lifetime = sent
    end, listed, breakpoints = len(reading.hashes), float(call.prompt), _breakpoints(sent)
    if not reading.fingerprint.whole and reading.has_sizes:
        listed = min(listed, SIZE_ERROR * sum(reading.sizes) / call.rates.cache.bytes_per_token)  # the rest is unlisted
    known: dict[int, float] = {end: listed}
    if call.offered:  # the usage measures the last breakpoint
        depth, tokens = (end, listed) if call.rates.automatic else (breakpoints[-1].depth, call.offered)
        known = {at: size for at, size in inner.items() if at < depth} | {depth: tokens}
        lifetimes = {marker.depth: marker.lifetime for marker in breakpoints} | dict.fromkeys(known, lifetime)
        lifetimes |= {marker.depth: marker.lifetime for marker in breakpoints[: -1 if call.write else None]}
        breakpoints = tuple([Breakpoint(at, lifetimes[at], at in known) for at in sorted(lifetimes)])
        known.setdefault(end, call.prompt)

    head, first = reading.first_message, min(known)
    if head < first and (head_bytes := sum(reading.sizes[:head])):
        known[head] = known[first] * head_bytes / (head_bytes + density * sum(reading.sizes[head:first]))
    return reading.layout(sorted(known.items()), breakpoints, call.prompt - known[end])


def _breakpoints(sent: FingerprintedCall) -> tuple[Breakpoint, ...]:
    call, reading, lifetime = sent
    end = len(reading.hashes)
    if call.rates.automatic or not reading.fingerprint.whole:
        return (Breakpoint(end, lifetime),)
    breakpoints = reading.breakpoints(call.rates, call.rates.ttl)
    if breakpoints or not call.offered:
        return breakpoints
    depth = _nearest_depth(reading, range(1, end + 1), end, call.offered / call.prompt)  # a gateway added the marker
    return (Breakpoint(block_of(reading.kinds, depth - 1).stop, lifetime),)


def _nearest_depth(reading: Reading, depths: Iterable[int], end: int, share: float) -> int:
    """Of some depths, the one that has nearest to a share of the bytes in front of `end`. 0 if there are none."""
    totals = list(accumulate(reading.sizes[:end], initial=0))
    return min(depths, key=lambda depth: abs(totals[depth] - share * totals[end]), default=0)


def _message_density(calls: Sequence[FingerprintedCall]) -> float:
    """The tokens a byte of the messages, as a multiple of those of the tools and system prompt in front of them.

    Data takes far more tokens than prose. Prompts of different lengths show by how much: this is the ridge
    regression `tokens = rate * all bytes + extra * message bytes`.
    """
    whole = [each for each in calls if each.reading.fingerprint.whole and BlockKind.MEDIA not in each.reading.kinds]
    tokens = [call.prompt for call, _, _ in whole]
    sizes = [sum(reading.sizes) for _, reading, _ in whole]
    messages = [sum(reading.sizes[reading.first_message :]) for _, reading, _ in whole]

    def dot(first: list[int], second: list[int]) -> int:
        return sum(map(mul, first, second))

    damped = dot(messages, messages) + DAMPING * dot(tokens, tokens) / (len(whole) or 1)
    rate = dot(sizes, tokens) * damped - dot(messages, tokens) * dot(sizes, messages)
    extra = dot(messages, tokens) * dot(sizes, sizes) - dot(sizes, tokens) * dot(sizes, messages)
    if min(rate, rate + extra) <= 0:
        return 1
    # The rate of a head that is short beside the messages is mostly noise. Tools bring a hidden prompt with them.
    has_tools = any(BlockKind.TOOL in each.reading.kinds for each in whole)
    return min(max(1 + extra / rate, 1 / (TOOLS_DENSITY if has_tools else DENSITY_RANGE)), DENSITY_RANGE)


class _InnerEntries:
    """A read that is not the size of any call's last entry measures an entry in front of that one."""

    def __init__(self, calls: Sequence[FingerprintedCall]) -> None:
        self._tokens: dict[tuple[str, bytes], int] = {}  # by the model and the hashes in front of the entry's end
        times_read, readers_at = Counter(each.call.read for each in calls), Counter[int]()
        for each, depth in _depths_read(calls):
            call = each.call
            if _could_have(each, depth, call.read, DENSITY_RANGE if times_read[call.read] >= RECURRING else SIZE_ERROR):
                key = self._key(each, depth)
                self._tokens[key] = max(call.read, self._tokens.get(key, 0))
                readers_at[depth] += 1
        self._depths = sorted(depth for depth, _ in readers_at.most_common(MAX_INNER_DEPTHS))

    def of(self, sent: FingerprintedCall) -> dict[int, int]:
        """The tokens of those that the call begins with, by their depths."""
        found, longest = {}, 0
        for depth in self._depths:
            tokens = self._tokens.get(self._key(sent, depth), 0)
            if tokens > longest:  # or else it was served only in part
                found[depth] = longest = tokens
        return found

    @staticmethod
    def _key(sent: FingerprintedCall, depth: int) -> tuple[str, bytes]:
        return sent.call.rates.model, sent.reading.hashes[:depth].tobytes()


def _depths_read(calls: Sequence[FingerprintedCall]) -> Iterator[tuple[FingerprintedCall, int]]:
    """The calls whose read is not the size of any call's last entry, each with the depth at which it probably ends."""
    explained = {(call.rates.model, call.offered) for call, _, _ in calls}
    earlier = _SentPrompts()
    for each in calls:
        call, reading, depth = each.call, each.reading, 0
        is_unexplained = call.read and (call.rates.model, call.read) not in explained
        if call.rates.automatic or not reading.has_sizes:
            depth = earlier.add(each)
        elif is_unexplained:
            *inner, last = (marker.depth for marker in _breakpoints(each))
            depths = inner if reading.fingerprint.whole else range(1, last)
            depth = _nearest_depth(reading, depths, last, call.read / call.offered)
            explained.add((call.rates.model, call.read))
        if is_unexplained and depth:
            yield each, depth


class _SentPrompts:
    """The prompts so far, sorted by their hashes, so that a new one stands next to the one that is most like it."""

    def __init__(self) -> None:
        self._sorted: list[bytes] = []
        self._last_sent: dict[bytes, float] = {}

    def add(self, sent: FingerprintedCall) -> int:
        """The depth at which it parts from that one. 0 if that has expired, or is repeated whole and so has a size."""
        ours = sent.reading.hashes.tobytes()
        place = bisect_left(self._sorted, ours)
        neighbours = self._sorted[max(place - 1, 0) : place + 1]
        theirs = max(neighbours, key=partial(common_depth, ours), default=b"")
        parts_ways = not ours.startswith(theirs) and sent.call.at <= self._last_sent[theirs] + sent.lifetime
        self._sorted.insert(place, ours)
        self._last_sent[ours] = sent.call.at
        return common_depth(ours, theirs) if parts_ways else 0


def _could_have(sent: FingerprintedCall, depth: int, tokens: int, error: float) -> bool:
    """Whether the bytes in front of a depth, if they are known, allow it so many tokens."""
    part, whole = sum(sent.reading.sizes[:depth]), sum(sent.reading.sizes[: _breakpoints(sent)[-1].depth])
    return tokens * whole / error <= sent.call.offered * part <= tokens * whole * error


def _sessions_of_plain_lists(calls: Sequence[FingerprintedCall]) -> Iterable[list[int]]:
    """A plain list of blocks may hide a conversation: folded into its last block, or left out behind the marker."""
    sessions: defaultdict[object, list[int]] = defaultdict(list)
    for index, (call, reading, _) in enumerate(calls):
        if reading.fingerprint.folded:
            sessions[call.session, "folded", *reading.hashes[-2:-1]].append(index)
        elif call.session is not None and not call.rates.automatic:
            sessions[call.session, reading.hashes[-1]].append(index)
    return sessions.values()


def _with_hidden_history(
    session: list[int], first: FingerprintedCall, layouts: list[Layout]
) -> Iterator[tuple[int, Layout]]:
    """New layouts for a session's calls, with a part for each step by which its hidden history grew."""
    folded, unlisted = first.reading.fingerprint.folded, [layouts[index].unlisted for index in session]
    if not folded and (len(session) < GROWING_CALLS or any(a >= b for a, b in pairwise(unlisted))):
        return
    totals: list[int] = []
    for index in session:
        layout = layouts[index]
        end, rest = len(layout.hashes), layout.unlisted if folded else 0
        start, total = end - folded, round(sum(layout.sizes) + layout.unlisted - rest)
        totals = [*(earlier for earlier in totals[-MAX_DEPTH:] if earlier < total), total]
        steps = [(part_hash(session[0], round(b)), b - a) for a, b in pairwise([layout.tokens(start), *totals])]
        yield index, replace(layout.spliced(start, end, Layout.of(steps)), unlisted=rest)
