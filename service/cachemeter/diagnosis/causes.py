"""Giving every missed token its cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cachemeter.diagnosis.copies import Cache, Copy, keep
from cachemeter.diagnosis.entries import Entry, Lookup, typical_wait
from cachemeter.diagnosis.report import CauseName, Evidence

CLOCK_ERROR = 1  # seconds: many senders give whole ones
SLOW = 5  # a reply may begin this many times later than is typical
MOSTLY = 0.8  # reading this share of an entry is reading it, where only its size says which it is
MAX_NAMED = 10  # changed blocks

_OTHER_CACHE = {"model_changed", "service_tier_changed", "prompt_cache_key_changed"}


class Why(NamedTuple):
    cause: CauseName
    block: str | None = None
    needs: Evidence | None = None


FIRST_USE, SINGLE_USE = Why("first_use"), Why("single_use")
EXPIRED, CONCURRENT, OTHER_CACHE = Why("expired"), Why("concurrent"), Why("other_cache")
NO_PREFIX = Why("unknown", needs="prefix")


@dataclass(slots=True)
class Miss:
    """The tokens that one call missed. Whether the new ones were used again is known only later."""

    lookup: Lookup
    old: list[tuple[Why, int]] = field(default_factory=list)
    new: list[tuple[Entry, int]] = field(default_factory=list)


def attribute(lookups: Sequence[Lookup], now: float | None) -> Iterator[tuple[Lookup, dict[Why, int]]]:
    """The missed tokens of each lookup, by cause. Marks the lookups that were lucky or unlucky."""
    caches: defaultdict[object, Cache] = defaultdict(dict)
    latest: Cache = {}  # each entry's last copy, in whichever cache
    misses = []
    for lookup in lookups:
        cache = caches[lookup.cache]
        miss = _look_up(lookup, cache, latest)
        if miss.old or miss.new:
            misses.append(miss)
        keep(cache, lookup, lookup.read, lookup.ready)
        for entry in lookup.path:
            if entry in latest:
                entry.wanted = True
            latest[entry] = cache[entry]

    # Where many sessions miss for no visible reason, a session of one call may have missed likewise.
    failed = [lookup.guess.failed for lookup in lookups if lookup.guess]
    murky = sum(failed) > len(failed) / 4
    for miss in misses:
        yield miss.lookup, _settle(miss, now, murky)


def _look_up(lookup: Lookup, cache: Cache, latest: Cache) -> Miss:
    miss, read, at = Miss(lookup), lookup.read, lookup.call.at
    covered = read + lookup.slack if read else 0
    unread: list[Entry] = []
    found, refuted = 0, False
    for entry in lookup.path:
        size = lookup.tokens if entry is lookup.entry else min(entry.tokens, lookup.tokens)
        live = (copy := cache.get(entry)) and copy.ready <= at <= copy.expires
        # An automatic cache is also offered whatever follows the blocks that the sender listed.
        all_but_tail = live and lookup.slack and entry is lookup.entry and read > MOSTLY * size
        if size > covered and not all_but_tail:
            unread.append(entry)
        elif live:
            found = size
            break
    lookup.lucky = read > found

    start = read
    for entry in reversed(unread):
        end = lookup.tokens if entry is lookup.entry else min(entry.tokens, lookup.tokens)
        if end <= start:
            continue
        if entry in latest:
            why = _why_again(lookup, cache.get(entry), latest[entry])
            miss.old.append((why, end - start))
            if why.cause == "unknown":
                lookup.unlucky = True
                refuted = read < MOSTLY * end
        else:
            miss.new.append((entry, end - start))
        start = end
    if start < lookup.tokens:
        miss.new.append((Entry(), lookup.tokens - start))
    if lookup.guess:
        lookup.guess.refuted += refuted
        lookup.guess.confirmed += bool(found) and not refuted
    if lookup.call.miss_reason:
        lookup.unlucky = not lookup.edit
    return miss


def _why_again(lookup: Lookup, own: Copy | None, latest: Copy) -> Why:
    """Why a prefix that was sent before was not read."""
    call = lookup.call
    if not (call.timed and (own or latest).writer.call.timed):
        return Why("unknown", needs="timestamp") if call.prefix else NO_PREFIX
    if own is None or own.expires < call.at:
        return OTHER_CACHE if latest.expires >= call.at else EXPIRED
    writer = own.writer
    if call.at < own.ready + CLOCK_ERROR:
        return CONCURRENT
    guessed = writer.call.ttft_ms is None and writer.read < writer.tokens
    if guessed and call.at < writer.call.at + SLOW * typical_wait(writer.tokens):
        own.ready = writer.ready = call.at + CLOCK_ERROR  # now known, for the replays
        return CONCURRENT
    return Why("unknown", needs="region") if call.prefix else NO_PREFIX


def _settle(miss: Miss, now: float | None, murky: bool) -> dict[Why, int]:
    lookup = miss.lookup
    call, edit, guess = lookup.call, lookup.edit, lookup.guess
    if call.miss_reason and not edit:
        return {_providers_reason(call.miss_reason): lookup.tokens - lookup.read}
    if guess and guess.failed:
        lookup.unlucky = True
        return {NO_PREFIX: lookup.tokens - lookup.read}

    tokens: defaultdict[Why, int] = defaultdict(int)
    for why, count in miss.old:
        tokens[why] += count
    for entry, count in miss.new:
        if edit and (changed := round(count * edit.share)):
            tokens[Why("prefix_changed", edit.blocks[0])] += changed
            count -= changed
        if not count:
            continue
        if lookup.needs:
            why = Why("unknown", needs=lookup.needs)
        elif entry.wanted or (now is not None and entry.stored and now < call.at + lookup.lifetime):
            why = FIRST_USE
        else:
            why = NO_PREFIX if murky and guess and not guess.confirmed else SINGLE_USE
        tokens[why] += count
    return tokens


def _providers_reason(reason: str) -> Why:
    if reason in _OTHER_CACHE:
        return OTHER_CACHE
    return Why("prefix_changed", "input" if reason == "context_compacted" else reason.removesuffix("_changed"))


class Tally:
    """The misses of many calls, added up by cause and block."""

    def __init__(self) -> None:
        self.tokens: Counter[Why] = Counter()
        self.requests: Counter[Why] = Counter()
        self.needs: Counter[Evidence] = Counter()

    def add(self, causes: dict[Why, int]) -> None:
        unknown = 0
        for why, tokens in causes.items():
            if why.needs:
                self.needs[why.needs] += tokens
                unknown += tokens
            else:
                self._count(why, tokens)
        if unknown:
            self._count(Why("unknown"), unknown)

    def merge_minor_blocks(self) -> None:
        """Senders name their own blocks, so there may be as many names as calls."""
        for why in [why for why, _ in self.tokens.most_common() if why.block][MAX_NAMED:]:
            self.tokens[Why(why.cause)] += self.tokens.pop(why)
            self.requests[Why(why.cause)] += self.requests.pop(why)

    def _count(self, why: Why, tokens: int) -> None:
        self.tokens[why] += tokens
        self.requests[why] += 1
