"""Placing calls that carry no `prefix`. A read is as long as the entry that it found, so sizes tell."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from cachemeter.diagnosis.entries import Entry, Guess, Lookup

KEPT = 0.7  # a prompt that shrinks below this share of the last one was compacted or replaced
ALIKE = 0.95  # prompts this close in size are taken to differ only in their last lines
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
    heads = _Heads(lookups, sessions)
    steps = [b.tokens > a.tokens for s in sessions for a, b in pairwise(s) if b.tokens != a.tokens]
    route_grows = sum(steps) >= 0.9 * len(steps)
    openings = _Openings([session[0] for session in sessions])
    guesses: defaultdict[Entry, Guess] = defaultdict(Guess)

    for session in sessions:
        first, head = session[0], heads.of(session)
        guess = guesses[head] if head.tokens == first.tokens else Guess()
        proven = _reads_its_own(session, head)
        rises = (route_grows or len(session) > MANY) and all(a.tokens <= b.tokens for a, b in pairwise(session))
        body = None if rises else _common_body(session, head)
        thread = Thread(head, grows=proven or rises)
        for lookup in session:
            lookup.guess = guess
            if body:
                lookup.entry = Entry(body, lookup.tokens, stored=True)
            else:
                thread.place(lookup)
        if first.call.session is None:
            first.needs = "session"
        elif openings.may_repeat(first, proven) or not (proven or rises or body or len(session) == 1):
            first.needs = "prefix"


def _common_body(session: list[Lookup], head: Entry) -> Entry | None:
    """An automatic cache's sizes include the question, so those of one document differ a little."""
    if len(session) == 1 or not session[0].slack:
        return None
    least = min(lookup.tokens for lookup in session)
    if least < ALIKE * max(lookup.tokens for lookup in session) or least <= head.tokens:
        return None
    read = max(lookup.read for lookup in session)
    return Entry(head, read if ALIKE * least <= read <= least else least, stored=True)


def _reads_its_own(session: list[Lookup], head: Entry) -> bool:
    return any(b.read > head.tokens and KEPT * a.tokens <= b.read <= a.tokens for a, b in pairwise(session))


def _borrowed(session: list[Lookup]) -> set[int]:
    first = session[0]
    return {lookup.read for lookup in session if lookup is first or lookup.read < KEPT * first.tokens} - {0}


class _Heads:
    """What sessions share, such as a system prompt: sizes that several read without having written them."""

    def __init__(self, lookups: Sequence[Lookup], sessions: list[list[Lookup]]) -> None:
        self._root = Entry()
        readers = Counter(size for session in sessions for size in _borrowed(session))
        enough = max(MANY, len(sessions) / 100)
        self._heads = {size: Entry(self._root, size, stored=True) for size, n in readers.items() if n >= enough}

        firsts, warm = {session[0] for session in sessions}, []
        last: dict[object, Lookup] = {}
        for lookup in lookups:
            before, last[lookup.cache] = last.get(lookup.cache), lookup
            if lookup in firsts and before and before.ready < lookup.call.at < before.call.at + before.lifetime:
                warm.append(lookup.read)
        if len(set(warm)) == 1 and warm[0]:  # however few they are, they agree
            self._heads.setdefault(warm[0], Entry(self._root, warm[0], stored=True))
        self._latest = next(iter(self._heads.values()), self._root)
        # Nearly every session that could read a head did.
        self._usual = sum(read in self._heads for read in warm) >= 0.8 * len(warm)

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
        self._last_sent: dict[object, Lookup] = {}

    def may_repeat(self, first: Lookup, proven: bool) -> bool:
        call, band = first.call, self._band(first.tokens)
        exactly = self._exact[first.tokens] >= max(2, self._near[band] / 20)
        key = first.tokens if exactly else band, first.cache
        before, self._last_sent[key] = self._last_sent.get(key), first
        if proven and before and before.ready < call.at < before.call.at + before.lifetime:
            return False  # its cache works, so it would have read that text
        return exactly or self._near[band] >= self._crowd

    @staticmethod
    def _band(tokens: int) -> int:
        """Sizes within about 4% of each other."""
        return round(25 * math.log(tokens))
