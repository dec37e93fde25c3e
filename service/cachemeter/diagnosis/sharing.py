"""Whether one route reads the entries that another writes. A read is as long as the entry that it found."""

from collections.abc import Iterator, Sequence
from heapq import merge

from cachemeter.cache.layout import common_depth
from cachemeter.diagnosis.by_size import MANY
from cachemeter.economics.rates import PricedCall
from cachemeter.times import HOUR
from cachemeter.usage.packing import unpack

MIN_SHARE = 0.1  # of a route's written tokens; a shared system prompt does not make two routes one

EntryKey = tuple[str, int]  # a model and a size


def longest_lifetime(calls: Sequence[PricedCall]) -> int:
    return max((HOUR if call.write_1h or call.write_12h else call.rates.ttl for call in calls), default=0)


def unread_writes(calls: Sequence[PricedCall]) -> list[PricedCall]:
    """The calls whose entry no later one of these read in time."""
    lifetime, unread = longest_lifetime(calls), []
    next_read: dict[EntryKey, float] = {}
    for call in reversed(calls):
        read_at = next_read.get((call.rates.model, call.read + call.write))
        if call.write and not call.rates.automatic and (read_at is None or read_at > call.at + lifetime):
            unread.append(call)
        next_read[call.rates.model, call.read] = call.at
    return unread[::-1]


def foreign_reads(calls: Sequence[PricedCall]) -> list[PricedCall]:
    """The calls that read an entry which no earlier one of these had left."""
    lifetime, foreign = longest_lifetime(calls), []
    last_used: dict[EntryKey, float] = {}
    for call in calls:
        used_at = last_used.get((call.rates.model, call.read))
        if call.read and not call.rates.automatic and (used_at is None or used_at + lifetime < call.at):
            foreign.append(call)
        last_used[call.rates.model, call.read] = last_used[call.rates.model, call.read + call.write] = call.at
    return foreign


def reads_from(reader: Sequence[PricedCall], writer: Sequence[PricedCall]) -> bool:
    """Both are a route's calls over one stretch, oldest first."""
    borrowed, sizes = 0, set()
    for read, written in _matching_sizes(foreign_reads(reader), writer):
        if not (read.prefix and written.prefix):
            sizes.add(read.read)
        elif _begin_alike(read.prefix, written.prefix):
            borrowed += written.write
    if len(sizes) >= MANY:  # without fingerprints, one size in common may be chance
        borrowed += sum(call.write for call in writer if call.read + call.write in sizes)
    return borrowed > MIN_SHARE * sum(call.write for call in writer)


def _matching_sizes(
    reads: Sequence[PricedCall], writer: Sequence[PricedCall]
) -> Iterator[tuple[PricedCall, PricedCall]]:
    """Each read with the writes of its size that were live then."""
    lifetime = longest_lifetime(writer)
    live: dict[EntryKey, list[PricedCall]] = {}
    writes = ((call, True) for call in writer if call.write)
    for call, is_write in merge(writes, ((call, False) for call in reads), key=lambda pair: pair[0].at):
        if is_write:
            live.setdefault((call.rates.model, call.read + call.write), []).append(call)
        else:
            written = [each for each in live.get((call.rates.model, call.read), ()) if each.at + lifetime >= call.at]
            live[call.rates.model, call.read] = written
            yield from ((call, each) for each in written[-MANY:])


def _begin_alike(packed: bytes, other: bytes) -> bool:
    ours, theirs = unpack(packed), unpack(other)
    marked = theirs.markers[-1].block + 1 if theirs.markers else len(theirs.hashes)
    return common_depth(ours.hashes.tobytes(), theirs.hashes.tobytes()) >= marked
