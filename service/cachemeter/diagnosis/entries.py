"""The prefixes that a route offered to the cache, as a tree, and each call's place in it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cachemeter.diagnosis.report import Evidence
from cachemeter.economics.rates import PricedCall
from cachemeter.times import HOUR

READ_STEP = 128  # automatic caches round a read down to a multiple of this


@dataclass(slots=True, eq=False)
class Entry:
    """The first `tokens` of some prompts. It extends its parent; a root is the empty prefix."""

    parent: "Entry | None" = None
    tokens: int = 0
    stored: bool = False  # otherwise prompts only part ways here, and no breakpoint is known
    block: str | None = None  # the name of its last block
    wanted: bool = False  # a later call asked for these tokens


@dataclass(slots=True)
class Guess:
    """How often the cache agreed with some prefixes that were told by size alone."""

    confirmed: int = 0
    refuted: int = 0

    @property
    def failed(self) -> bool:
        return self.refuted >= max(self.confirmed, 1)


@dataclass(slots=True)
class Edit:
    """Blocks that differ from an earlier call's, in front of blocks that do not."""

    blocks: tuple[str, ...]
    versions: frozenset[int]  # their hashes, in both calls
    share: float  # of the call's new tokens, those that were sent before


@dataclass(slots=True, eq=False)
class Lookup:
    """One call, as the cache saw it."""

    call: PricedCall
    tokens: int  # offered to the cache
    read: int
    slack: int  # how far a read may fall short of the entry that it found
    lifetime: int
    ready: float  # when its reply began, and so its writes became readable
    entry: Entry
    path: tuple[Entry, ...] = ()  # the stored entries that it could read, longest first

    edit: Edit | None = None
    guess: Guess | None = None
    needs: Evidence | None = None  # without it, tokens that look new may not be

    # The provider did what the tree cannot explain, so a replay must not undo it.
    lucky: bool = False
    unlucky: bool = False

    @property
    def cache(self) -> tuple[str, str | None]:
        """Each model has a cache of its own in each region."""
        return self.call.rates.model, self.call.region


def lookups_of(calls: Iterable[PricedCall]) -> Iterator[Lookup]:
    """A lookup, not yet placed, for each call that used the cache."""
    nowhere, lifetime = Entry(), 0
    for call in calls:
        rates = call.rates
        tokens = call.read + missed(call)
        if not tokens:
            continue
        if call.write or not lifetime:  # a plain read does not say which lifetime it asked for
            longest = 12 * HOUR if call.write_12h else HOUR
            lifetime = longest if 2 * (call.write_1h + call.write_12h) > call.write else rates.ttl
        wait = typical_wait(tokens) if call.ttft_ms is None else call.ttft_ms / 1000
        slack = READ_STEP if rates.automatic else 0
        yield Lookup(call, tokens, call.read, slack, lifetime, call.at + wait * call.timed, nowhere)


def missed(call: PricedCall) -> int:
    return call.rates.missed(call.uncached, call.write)


def typical_wait(tokens: int) -> float:
    """Seconds to the first token of a miss, for calls that do not say."""
    return 1 + tokens / 20_000


def trace_paths(lookups: Sequence[Lookup]) -> None:
    """A path skips the entries that no call comes back to, so a long conversation costs no more a turn."""
    ends = Counter(lookup.entry for lookup in lookups)
    parents = {entry: _stored_parent(entry) for entry in ends}
    shared = {entry for count in (ends, Counter(parents.values())) for entry, n in count.items() if n > 1}
    above: dict[Entry | None, tuple[Entry, ...]] = {None: ()}

    def shared_above(entry: Entry) -> tuple[Entry, ...]:
        climbed = []
        step = entry.parent
        while step is not None and step not in above:
            climbed.append(step)
            step = step.parent
        found = above[step]
        for step in reversed(climbed):
            if step.stored and step in shared:
                found = (step, *found) if len(found) < 4 else (step, found[0], *found[-2:])
            above[step] = found
        return found

    paths = {
        entry: (entry,) if parent is None else (entry, parent, *shared_above(parent))
        for entry, parent in parents.items()
    }
    for lookup in lookups:
        lookup.path = paths[lookup.entry]


def _stored_parent(entry: Entry) -> Entry | None:
    parent = entry.parent
    while parent is not None and not parent.stored:
        parent = parent.parent
    return parent
