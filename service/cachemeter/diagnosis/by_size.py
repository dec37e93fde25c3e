"""Guessing the layout of calls without a fingerprint. A read is as long as the entry that it found, so sizes tell."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise

from cachemeter.cache.layout import Breakpoint, Layout
from cachemeter.cache.replay import read_step
from cachemeter.diagnosis.report import Evidence
from cachemeter.economics.rates import PricedCall

KEPT = 0.7  # a prompt that shrinks below this share of the last one was compacted or replaced
ALIKE = 0.95  # prompts this close in size are taken to differ only in their last lines
MANY = 3  # sessions that must agree on a size before it is more than chance
MAX_DEPTH = 256  # parts in a layout; behind the first, those of a longer conversation are merged

_FIRST_HASH = 2**31  # above those of real blocks


@dataclass(slots=True, eq=False)
class _Prefix:
    """The first `tokens` of some prompts. It extends its parent; a root is empty."""

    parent: "_Prefix | None" = None
    tokens: int = 0
    marked: bool = False  # there is a breakpoint here, in front of a call's last one


@dataclass(slots=True, eq=False)
class SizedCall:
    call: PricedCall
    offered: int  # the tokens that it read or missed
    lifetime: int
    ready: float
    scope: object


@dataclass(slots=True, eq=False)
class Guess:
    """Where a call's size puts it among the others."""

    end: _Prefix
    group: object  # the calls of one group are guessed rightly or wrongly together
    needs: Evidence | None = None  # without it, tokens that look new may not be
    layout: Layout = field(init=False)


def guess_layouts(calls: Sequence[SizedCall]) -> list[Guess]:
    """A guess for each call. They must be in time order."""
    by_session: defaultdict[object, list[SizedCall]] = defaultdict(list)
    for each in calls:
        by_session[each if each.call.session is None else each.call.session].append(each)
    sessions = list(by_session.values())
    heads, openings = _Heads(calls, sessions), _Openings([session[0] for session in sessions])
    steps = [b.offered > a.offered for session in sessions for a, b in pairwise(session) if b.offered != a.offered]
    route_grows = sum(steps) >= 0.9 * len(steps)

    guesses: dict[SizedCall, Guess] = {}
    for session in sessions:
        first, head = session[0], heads.of(session)
        group = head if head.tokens == first.offered else first
        reads_its_own = any(
            b.call.read > head.tokens and KEPT * a.offered <= b.call.read <= a.offered for a, b in pairwise(session)
        )
        grows = (route_grows or len(session) > MANY) and all(a.offered <= b.offered for a, b in pairwise(session))
        body = None if grows else _common_body(session, head)
        conversation = _Conversation(head, grows=reads_its_own or grows)
        for each in session:
            guesses[each] = Guess(_Prefix(body, each.offered), group) if body else conversation.place(each, group)
        if first.call.session is None:
            guesses[first].needs = "session"
        elif openings.may_repeat(first, reads_its_own) or not (reads_its_own or grows or body or len(session) == 1):
            guesses[first].needs = "prefix"

    layouts = _Layouts()
    for each in calls:
        guesses[each].layout = layouts.of(guesses[each].end, each)
    return [guesses[each] for each in calls]


class _Conversation:
    """Calls that follow one another from a common head."""

    def __init__(self, head: _Prefix, grows: bool) -> None:
        self._head = self._last = head
        self._grows = grows
        self._by_size = {head.tokens: head}

    def place(self, each: SizedCall, group: object) -> Guess:
        read, sure = self._prefix_read(each), True
        end = self._by_size.get(each.offered)
        if end is None:
            base = self._last
            if base is self._head or (self._grows and each.offered >= KEPT * base.tokens):
                while base.tokens > each.offered and base.parent:
                    base = base.parent
                base.marked |= base is not self._last and base.tokens > 0  # the calls since then kept it alive
                sure = base is self._last or base.tokens >= KEPT * each.offered
            else:
                base, sure = read, False
            end = self._by_size[each.offered] = _Prefix(read if read.tokens > base.tokens else base, each.offered)
        self._last = end
        return Guess(end, group, None if sure else "prefix")

    def _prefix_read(self, each: SizedCall) -> _Prefix:
        """A read of a new size shows a breakpoint inside what the conversation has sent."""
        read, base, child = each.call.read, self._last, None
        if read <= self._head.tokens:
            return self._head
        if read in self._by_size:
            return self._by_size[read]
        while base.tokens >= read + read_step(each.call.rates) and base.parent:
            base, child = base.parent, base
        if base.tokens >= read:
            return base
        prefix = self._by_size[read] = _Prefix(base, read, marked=True)
        if child:
            child.parent = prefix
        return prefix


def _common_body(session: list[SizedCall], head: _Prefix) -> _Prefix | None:
    """An automatic cache's sizes include the question, so those of one document differ a little."""
    if len(session) == 1 or not session[0].call.rates.automatic:
        return None
    least = min(each.offered for each in session)
    if least < ALIKE * max(each.offered for each in session) or least <= head.tokens:
        return None
    read = max(each.call.read for each in session)
    return _Prefix(head, read if ALIKE * least <= read <= least else least)


def _follows_in_time(before: SizedCall | None, each: SizedCall) -> bool:
    return before is not None and before.ready < each.call.at < before.call.at + before.lifetime


class _Heads:
    """What sessions share, such as a system prompt: sizes that several read without having written them."""

    def __init__(self, calls: Sequence[SizedCall], sessions: list[list[SizedCall]]) -> None:
        self._root = _Prefix()
        readers = Counter(size for session in sessions for size in self._read_from_others(session))
        sizes = [size for size, number in readers.items() if number >= max(MANY, len(sessions) / 100)]

        firsts, warm_reads = {session[0] for session in sessions}, []
        latest: dict[object, SizedCall] = {}
        for each in calls:
            if each in firsts and _follows_in_time(latest.get(each.scope), each):
                warm_reads.append(each.call.read)
            latest[each.scope] = each
        if len(set(warm_reads)) == 1 and warm_reads[0]:  # however few they are, they agree
            sizes.append(warm_reads[0])
        self._heads = {size: _Prefix(self._root, size, marked=True) for size in sizes}
        self._latest = next(iter(self._heads.values()), self._root)
        self._all_have_one = sum(read in self._heads for read in warm_reads) >= 0.8 * len(warm_reads)

    def of(self, session: list[SizedCall]) -> _Prefix:
        first = session[0]
        for size in (first.offered, *(each.call.read for each in session)):
            if size in self._heads and size <= first.offered:
                self._latest = self._heads[size]
                return self._latest
        found_it_cold = self._all_have_one and not first.call.read and self._latest.tokens < first.offered
        return self._latest if found_it_cold else self._root

    @staticmethod
    def _read_from_others(session: list[SizedCall]) -> set[int]:
        first = session[0]
        return {each.call.read for each in session if each is first or each.call.read < KEPT * first.offered} - {0}


class _Openings:
    """Sessions that open at one size may be sending the same text, which would then not be new."""

    def __init__(self, firsts: list[SizedCall]) -> None:
        sizes = [first.offered for first in firsts if 2 * first.call.read < first.offered]
        self._exact = Counter(sizes)
        self._near = Counter(map(self._band, sizes))
        self._crowd = max(MANY, len(sizes) / 4)
        self._latest: dict[object, SizedCall] = {}

    def may_repeat(self, first: SizedCall, cache_works: bool) -> bool:
        band = self._band(first.offered)
        exactly = self._exact[first.offered] >= max(2, self._near[band] / 20)
        key = first.offered if exactly else band, first.scope
        before, self._latest[key] = self._latest.get(key), first
        if cache_works and _follows_in_time(before, first):
            return False  # it would have read that text
        return exactly or self._near[band] >= self._crowd

    @staticmethod
    def _band(tokens: int) -> int:
        """Sizes within about 4% of each other."""
        return round(25 * math.log(tokens))


class _Layouts:
    """Makes a layout of each guessed prefix, with a part for each step from the root."""

    def __init__(self) -> None:
        self._hashes = count(_FIRST_HASH)
        self._known: dict[_Prefix, tuple[array[int], array[float], tuple[int, ...]]] = {}

    def of(self, end: _Prefix, each: SizedCall) -> Layout:
        new, prefix = [], end
        while prefix.parent and prefix not in self._known:
            new.append(prefix)
            prefix = prefix.parent
        hashes, sizes, marked = self._known.get(prefix) or (array("I"), array("d"), ())
        before = prefix.tokens
        for prefix in reversed(new):
            if len(hashes) == MAX_DEPTH:
                hashes, sizes, before = hashes[:1], sizes[:1], round(sizes[0])
                marked = (1,) if 1 in marked else ()
            hashes, sizes = hashes + array("I", [next(self._hashes)]), sizes + array("d", [prefix.tokens - before])
            if prefix.marked:
                marked = (*marked[:1], len(hashes))  # the head, and the latest
            self._known[prefix], before = (hashes, sizes, marked), prefix.tokens

        call, last = each.call, len(hashes)
        inner = [] if call.rates.automatic else [depth for depth in marked if depth < last]
        breakpoints = tuple([Breakpoint(depth, each.lifetime, measured=True) for depth in (*inner, last)])
        return Layout(hashes, sizes, bytes(last), breakpoints, call.uncached + call.write + call.read - each.offered)
