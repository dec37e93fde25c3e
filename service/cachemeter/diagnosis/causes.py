"""Giving every missed token its cause, by replaying the calls beside what they really read.

From its front, a prompt has the tokens that it read, those of an entry that it could have read, those that were sent
before but never stored, those that it repeats behind an edit, and new ones. Any of these stretches may be empty.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cachemeter.cache.replay import CacheEntry, Caches, read_step, typical_wait
from cachemeter.cache.tree import Node
from cachemeter.diagnosis.by_fingerprint import DENSITY_RANGE, SIZE_ERROR
from cachemeter.diagnosis.edits import Edit
from cachemeter.diagnosis.observations import ObservedCall
from cachemeter.diagnosis.report import CauseName, Evidence
from cachemeter.times import HOUR

CLOCK_ERROR = 1  # second: many senders give whole ones
SLOW = 5  # a reply may begin this many times later than is typical
MOSTLY = 0.8  # reading this share of an entry is reading it, where its size is an estimate

# The providers' own reasons for a miss. Any other names the part of the prompt that changed.
_REASONS: dict[str, tuple[CauseName, str | None, Evidence | None]] = {
    "model_changed": ("other_cache", None, None),
    "service_tier_changed": ("other_cache", None, None),
    "prompt_cache_key_changed": ("setting_changed", "prompt_cache_key", None),
    "reasoning_effort_changed": ("setting_changed", "effort", None),
    "text_format_changed": ("setting_changed", "text_format", None),
    "verbosity_changed": ("setting_changed", "verbosity", None),
    "context_compacted": ("prefix_changed", "input", "request"),
}


class Miss(Struct, gc=False):
    """The tokens of a call's prompt from `start` up to `end`, and why they were not read."""

    observed: ObservedCall
    end: int
    cause: CauseName
    block: str | None = None
    needs: Evidence | None = None
    edit: Edit | None = None
    depth: int = 0  # of the prefix that should have been read
    start: int = 0

    @property
    def tokens(self) -> int:
        return self.end - self.start


class Outcome(Struct, gc=False):
    """What the model expected of a call, and the misses that explain the rest."""

    expected: int  # the tokens that it should have read
    misses: list[Miss]
    surprise: CauseName | None = None  # why it read less than that


class CauseFinder:
    """Follows the calls in order, keeping the caches as their real usage left them."""

    def __init__(self, calls: Sequence[ObservedCall], edits: dict[ObservedCall, Edit], now: float | None) -> None:
        """`now` is None for finished history."""
        self._calls, self._edits, self._now = calls, edits, now
        self._later_edits = {edit.earlier: edit for edit in edits.values()}
        self._nothing_was_read = not any(each.call.read for each in calls)
        self._caches = Caches()
        self._last_sent: dict[Node, float] = {}
        self._last_stored: dict[Node, CacheEntry] = {}  # in whichever cache

    def follow(self, observed: ObservedCall) -> Outcome:
        call, explained = observed.call, observed.call.read
        outcome = Outcome(self._caches.readable(observed.lookup, observed.path), [])
        for miss in self._candidates(observed, outcome):
            if (end := min(miss.end, call.prompt)) > explained:
                outcome.misses.append(replace(miss, start=explained, end=end))
                explained = end
        if call.miss_reason and observed not in self._edits and call.missed:
            changed = ("prefix_changed", call.miss_reason.removesuffix("_changed"), "request")
            outcome.misses = [Miss(observed, call.missed, *_REASONS.get(call.miss_reason, changed))]
            outcome.surprise = "unknown"

        self._last_stored.update(self._caches.keep(observed.index, observed.lookup, observed.path, call.read))
        node = observed.path.end if observed.reading else None
        while node:
            self._last_sent[node], node = call.at, node.junction
        return outcome

    def _candidates(self, observed: ObservedCall, outcome: Outcome) -> Iterator[Miss]:
        """Each explains the prompt up to its `end`. Where they overlap, the earlier one holds."""
        path, edit, offered = observed.path, self._edits.get(observed), observed.call.offered
        stored = path.fork  # then the longest prefix, up to the last marker, that was ever an entry
        while stored.parent and (stored not in self._last_stored or stored.depth > observed.layout.last_breakpoint):
            stored = stored.parent
        end = offered if stored.depth == observed.layout.last_breakpoint else min(stored.tokens, offered)
        if end > observed.call.read and stored.parent and (miss := self._why_not_read(observed, stored, end, edit)):
            if outcome.expected > observed.call.read and not self._may_be_too_short(observed, stored):
                outcome.surprise = miss.cause
            yield miss

        # What repeats is missed in front of the last marker, where it is written again, and behind it too.
        changed = [_changed(observed, edit, round(observed.layout.tokens(path.fork.depth) + edit.lost))] if edit else []
        unstored = list(self._never_stored(observed))
        yield from (replace(miss, end=min(miss.end, offered)) for miss in changed or unstored)
        yield from self._new(observed)
        yield from unstored
        if edit and edit.lost and _in_time(observed, edit.earlier.call.at):
            yield from changed

    def _why_not_read(self, observed: ObservedCall, node: Node, end: int, edit: Edit | None) -> Miss | None:
        """Why an entry that was stored before was missed. None if it was read, as nearly as its size is known."""
        call, reading, best_effort = observed.call, observed.reading, observed.call.rates.cache.best_effort
        own, latest = self._caches.entries[observed.lookup.scope].get(node), self._last_stored[node]
        writer = self._calls[(own or latest).writer].call
        exact = node.measured and not call.rates.automatic
        if call.read and call.read + read_step(call.rates) > (end if exact else MOSTLY * end):
            return None
        may_be_too_short = self._may_be_too_short(observed, node)
        if edit and may_be_too_short and self._nothing_was_read:
            return _changed(observed, edit, end)
        if edit and edit.section == "settings" and own and own.expires >= call.at and not best_effort:
            return _changed(observed, edit, end)  # it lost more than the rules say

        def because(cause: CauseName, needs: Evidence | None = None) -> Miss:
            return Miss(observed, end, cause, needs=needs, depth=node.depth)

        if not node.measured and reading and not reading.has_sizes:
            return because("unknown", "bytes")
        if (
            own
            and own.expires >= call.at
            and not any(stop.reach <= node.depth <= stop.node.depth for stop in observed.path.stops)
        ):
            return because("beyond_lookback")
        if not (call.timed and writer.timed):
            return because("unknown", "timestamp" if reading else "prefix")
        if own is None or own.expires < call.at:
            return because("other_cache" if latest.expires >= call.at else "expired")
        may_be_slow = writer.ttft_ms is None and not best_effort
        if call.at < own.ready + CLOCK_ERROR or (may_be_slow and call.at < writer.at + SLOW * typical_wait(end)):
            return because("concurrent")
        if best_effort and call.at > own.used + call.rates.ttl:  # it is usually kept for longer than is promised
            return because("expired")
        if reading is None:
            return because("unknown", "prefix")
        if best_effort:
            return because("unknown")
        if may_be_too_short:
            return because("too_short")
        return because("unknown", "region" if reading.fingerprint.whole else "request")

    def _may_be_too_short(self, observed: ObservedCall, prefix: Node) -> bool:
        """Whether its size is an estimate near the minimum. Where nothing is ever read, a worse error is likely."""
        error = DENSITY_RANGE if self._nothing_was_read else SIZE_ERROR
        return not prefix.measured and prefix.tokens < error * observed.min_tokens

    def _never_stored(self, observed: ObservedCall) -> Iterator[Miss]:
        """The longest prefix that was sent in time to be read, had it been an entry."""
        reading, layout, node = observed.reading, observed.layout, observed.path.fork
        if reading is None or not reading.has_sizes:
            return
        while node.parent and not _in_time(observed, self._last_sent.get(node)):
            node = node.parent
        was_an_entry = node in self._last_stored and node.depth <= layout.last_breakpoint
        if was_an_entry or node.tokens <= observed.call.read:
            return
        tokens, block, head = node.tokens, reading.name(node.depth - 1), layout.first_message
        if observed.marker_ignored:
            yield Miss(observed, tokens, "marker_ignored")
        elif tokens < observed.min_tokens or (not observed.call.offered and node.depth == layout.last_breakpoint):
            # Without a marker on it, a short prefix matters only if it is most of the prompt, and nearly long enough.
            is_marked = not observed.call.rates.automatic and any(at.depth <= node.depth for at in layout.breakpoints)
            if is_marked or 2 * tokens >= max(observed.min_tokens, observed.path.tokens):
                yield Miss(observed, tokens, "too_short", block, depth=node.depth)
        elif not observed.call.rates.automatic:
            if head < node.depth and layout.tokens(head) >= observed.min_tokens:  # other conversations share this much
                yield Miss(observed, round(layout.tokens(head)), "unmarked", reading.name(head - 1), depth=head)
            yield Miss(observed, tokens, "unmarked", block, depth=node.depth)

    def _new(self, observed: ObservedCall) -> Iterator[Miss]:
        """New tokens are a first use as far as a later call asks for them, with or without an edit, or still may."""
        offered, asked_for = observed.call.offered, observed.path.end
        if observed.needs:
            yield Miss(observed, offered, "unknown", needs=observed.needs)
        if self._now is not None and self._now < observed.call.at + observed.lifetime:
            yield Miss(observed, offered, "first_use")
        while not asked_for.forks and asked_for.parent:
            asked_for = asked_for.parent
        depth = 0 if asked_for is observed.path.fork else asked_for.depth
        if later := self._later_edits.get(observed):
            depth = max(depth, later.earlier_end)
        yield Miss(observed, min(round(observed.layout.tokens(depth)), offered), "first_use")
        yield Miss(observed, offered, "single_use")


def _in_time(observed: ObservedCall, sent: float | None) -> bool:
    """Whether an entry from that time would still be live. A call without a marker could yet choose the long one."""
    could_choose = not observed.layout.breakpoints and HOUR in observed.call.rates.writes
    return sent is not None and observed.call.at <= sent + (HOUR if could_choose else observed.lifetime)


def _changed(observed: ObservedCall, edit: Edit, end: int) -> Miss:
    if not edit.sure:
        return Miss(observed, end, "unknown", needs="bytes")
    return Miss(
        observed, end, "setting_changed" if edit.section == "settings" else "prefix_changed", edit.block, edit=edit
    )
