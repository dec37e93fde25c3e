"""Placing calls that carry no `prefix`. A read is as long as the entry that it found, so sizes tell."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from cachemeter.diagnosis.entries import Entry, Guess, Lookup

KEPT = 0.7  # a prompt that shrinks below this share of the last one was compacted or replaced
MANY = 3  # sessions that must agree on a size before it is more than chance


class Thread:
    """Calls that follow one another from a common root, such as the turns of a conversation."""

    def __init__(self, root: Entry, grows: bool = True) -> None:
        self._root = self._last = root
        self._grows = grows
        self._known = {root.tokens: root}

    def place(self, lookup: Lookup) -> None:
        read = self._entry_read(lookup)
        entry = self._known.get(lookup.tokens)
        if entry is None:
            base = self._last
            if base is self._root or (self._grows and lookup.tokens >= KEPT * base.tokens):
                while base.tokens > lookup.tokens and base.parent:
                    base = base.parent
                if base is not self._last and base.tokens < KEPT * lookup.tokens:
                    lookup.needs = "prefix"
            else:
                base, lookup.needs = read, "prefix"
            entry = self._add(read if read.tokens > base.tokens else base, lookup.tokens)
        lookup.entry = self._last = entry

    def _entry_read(self, lookup: Lookup) -> Entry:
        """A read of a new size shows a breakpoint inside what the thread has sent."""
        read, base, child = lookup.read, self._last, None
        if read <= self._root.tokens:
            return self._root
        if read in self._known:
            return self._known[read]
        while base.tokens > read + lookup.slack and base.parent:
            base, child = base.parent, base
        if base.tokens >= read:
            return base
        entry = self._add(base, read)
        if child:
            child.parent = entry
        return entry

    def _add(self, parent: Entry, tokens: int) -> Entry:
        entry = self._known[tokens] = Entry(parent, tokens, stored=True)
        return entry


def place_by_size(lookups: Sequence[Lookup]) -> None:
    by_session: defaultdict[object, list[Lookup]] = defaultdict(list)
    for lookup in lookups:
        by_session[lookup if lookup.call.session is None else lookup.call.session].append(lookup)
    sessions = list(by_session.values())
    if not sessions:
        return
    heads = _Heads(lookups, [session[0] for session in sessions])
    steps = [b.tokens > a.tokens for s in sessions for a, b in pairwise(s) if b.tokens != a.tokens]
    route_grows = sum(steps) >= 0.9 * len(steps)
    openings = _Openings([session[0] for session in sessions])
    guesses: defaultdict[Entry, Guess] = defaultdict(Guess)

    for session in sessions:
        first, head = session[0], heads.of(session)
        proven = _reads_its_own(session, head)
        grows = proven or (
            (route_grows or len(session) > MANY) and all(a.tokens <= b.tokens for a, b in pairwise(session))
        )
        thread = Thread(head, grows)
        guess = guesses[head] if head.tokens == first.tokens else Guess()
        for lookup in session:
            thread.place(lookup)
            lookup.guess = guess
        if first.call.session is None:
            first.needs = "session"
        elif openings.may_repeat(first, proven):
            first.needs = "prefix"


def _reads_its_own(session: list[Lookup], head: Entry) -> bool:
    return any(b.read > head.tokens and KEPT * a.tokens <= b.read <= a.tokens for a, b in pairwise(session))


class _Heads:
    """What sessions share, such as a system prompt: sizes that several read on their first call."""

    def __init__(self, lookups: Sequence[Lookup], firsts: list[Lookup]) -> None:
        self._root = Entry()
        reads = Counter(first.read for first in firsts if first.read)
        self._heads = {size: Entry(self._root, size, stored=True) for size, n in reads.items() if n >= MANY}
        self._latest = next(iter(self._heads.values()), self._root)
        starts = set(firsts)
        warm = [
            b.read in self._heads
            for a, b in pairwise(lookups)
            if b in starts and a.ready < b.call.at < a.call.at + a.lifetime
        ]
        self._usual = sum(warm) > 0.8 * len(warm)  # nearly every session that could read a head did

    def of(self, session: list[Lookup]) -> Entry:
        first = session[0]
        for size in (first.tokens, *(lookup.read for lookup in session)):
            if size in self._heads and size <= first.tokens:
                self._latest = self._heads[size]
                return self._latest
        cold = self._usual and not first.read and self._latest.tokens < first.tokens
        return self._latest if cold else self._root


class _Openings:
    """Sessions that open at one size may be sending the same text, which would then not be new."""

    def __init__(self, firsts: list[Lookup]) -> None:
        sizes = [first.tokens for first in firsts if 2 * first.read < first.tokens]
        self._exact = Counter(sizes)
        self._near = Counter(map(self._band, sizes))
        self._crowd = max(MANY, len(sizes) / 4)
        self._last_seen: dict[int, float] = {}

    def may_repeat(self, first: Lookup, proven: bool) -> bool:
        band = self._band(first.tokens)
        before, self._last_seen[band] = self._last_seen.get(band, -math.inf), first.call.at
        if proven and first.call.at - before < first.lifetime:
            return False  # its cache works, so it would have read that text
        near = self._near[band]
        return near >= self._crowd or self._exact[first.tokens] >= max(MANY, near / 20)

    @staticmethod
    def _band(tokens: int) -> int:
        """Sizes within about 4% of each other."""
        return round(25 * math.log(tokens))
