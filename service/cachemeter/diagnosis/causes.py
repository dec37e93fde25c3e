"""Giving every missed token its cause, by replaying the calls beside what they really read.

From its front, a prompt has the tokens that it read, those of an entry that it could have read, those that were sent
before but never stored, those that it repeats behind an edit, and new ones. Any of these stretches may be empty.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cachemeter.cache.replay import CacheEntry, Caches, read_step, typical_wait
from cachemeter.cache.tree import Node
from cachemeter.diagnosis.by_fingerprint import SIZE_ERROR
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
    """Some tokens of one call, and why they were not read."""

    observed: ObservedCall
    tokens: int
    cause: CauseName
    block: str | None = None
    needs: Evidence | None = None
    edit: Edit | None = None
    depth: int = 0  # of the prefix that should have been read


class Outcome(Struct, gc=False):
    """What the model expected of a call, and the misses that explain the rest."""

    expected: int  # the tokens that it should have read
    misses: list[Miss]
    beyond_the_model: CauseName | None = None  # why it read less than that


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

    def follow(self, each: ObservedCall) -> Outcome:
        call, explained = each.call, each.call.read
        outcome = Outcome(self._caches.readable(each.lookup, each.path), [])
        for miss in self._stretches(each, outcome):
            if (end := min(miss.tokens, call.prompt)) > explained:
                outcome.misses.append(replace(miss, tokens=end - explained))
                explained = end
        if call.miss_reason and each not in self._edits and call.missed:
            changed = ("prefix_changed", call.miss_reason.removesuffix("_changed"), "request")
            outcome.misses = [Miss(each, call.missed, *_REASONS.get(call.miss_reason, changed))]
            outcome.beyond_the_model = "unknown"

        self._last_stored.update(self._caches.keep(each.index, each.lookup, each.path, call.read))
        node = each.path.end if each.reading else None
        while node:
            self._last_sent[node], node = call.at, node.junction
        return outcome

    def _stretches(self, each: ObservedCall, outcome: Outcome) -> Iterator[Miss]:
        """From the front of the prompt. Here each one's `tokens` is where it ends, which may be where it began."""
        path, edit, offered = each.path, self._edits.get(each), each.call.offered
        stored = path.fork
        while stored.parent and (stored not in self._last_stored or stored.depth > each.layout.last_breakpoint):
            stored = stored.parent
        end = offered if stored.depth == each.layout.last_breakpoint else min(stored.tokens, offered)
        if end > each.call.read and stored.parent and (miss := self._why_not_read(each, stored, end, edit)):
            outcome.beyond_the_model = miss.cause if outcome.expected > each.call.read else None
            yield miss

        # What repeats is missed in front of the last marker, where it is written again, and behind it too.
        changed = [_changed(each, edit, round(each.layout.tokens(path.fork.depth) + edit.lost))] if edit else []
        unstored = list(self._never_stored(each))
        yield from (replace(miss, tokens=min(miss.tokens, offered)) for miss in changed or unstored)
        yield from self._new(each)
        yield from unstored
        if edit and edit.lost and _in_time(each, edit.earlier.call.at):
            yield from changed

    def _why_not_read(self, each: ObservedCall, node: Node, end: int, edit: Edit | None) -> Miss | None:
        """Why an entry that was stored before was missed. None if it was read, as nearly as its size is known."""
        call, reading, best_effort = each.call, each.reading, each.call.rates.cache.best_effort
        own, latest = self._caches.entries[each.lookup.scope].get(node), self._last_stored[node]
        writer = self._calls[(own or latest).writer].call
        exact = node.measured and not call.rates.automatic
        if call.read and call.read + read_step(call.rates) > (end if exact else MOSTLY * end):
            return None
        may_be_too_short = not exact and end < SIZE_ERROR * each.min_tokens
        if edit and (edit.section == "settings" or (may_be_too_short and self._nothing_was_read)):
            return _changed(each, edit, end)  # it lost more than the rules say

        def because(cause: CauseName, needs: Evidence | None = None) -> Miss:
            return Miss(each, end, cause, needs=needs, depth=node.depth)

        if not node.measured and reading and not reading.has_sizes:
            return because("unknown", "bytes")
        if (
            own
            and own.expires >= call.at
            and not any(stop.reach <= node.depth <= stop.node.depth for stop in each.path.stops)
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

    def _never_stored(self, each: ObservedCall) -> Iterator[Miss]:
        """The longest prefix that was sent in time to be read, had it been an entry."""
        reading, layout, node = each.reading, each.layout, each.path.fork
        if reading is None or not reading.has_sizes:
            return
        while node.parent and not _in_time(each, self._last_sent.get(node)):
            node = node.parent
        if node.tokens <= each.call.read or (node in self._last_stored and node.depth <= layout.last_breakpoint):
            return
        tokens, block, head = node.tokens, reading.name(node.depth - 1), layout.first_message
        if each.marker_ignored:
            yield Miss(each, tokens, "marker_ignored")
        elif tokens < each.min_tokens or (not each.call.offered and node.depth == layout.last_breakpoint):
            # Without a marker on it, a short prefix matters only if it is most of the prompt, and nearly long enough.
            is_marked = not each.call.rates.automatic and any(at.depth <= node.depth for at in layout.breakpoints)
            if is_marked or 2 * tokens >= max(each.min_tokens, each.path.tokens):
                yield Miss(each, tokens, "too_short", block, depth=node.depth)
        elif not each.call.rates.automatic:
            if head < node.depth and layout.tokens(head) >= each.min_tokens:  # other conversations share this much
                yield Miss(each, round(layout.tokens(head)), "unmarked", reading.name(head - 1), depth=head)
            yield Miss(each, tokens, "unmarked", block, depth=node.depth)

    def _new(self, each: ObservedCall) -> Iterator[Miss]:
        """New tokens are a first use as far as a later call asks for them, with or without an edit, or still may."""
        offered, asked_for = each.call.offered, each.path.end
        if each.needs:
            yield Miss(each, offered, "unknown", needs=each.needs)
        if self._now is not None and self._now < each.call.at + each.lifetime:
            yield Miss(each, offered, "first_use")
        while not asked_for.forks and asked_for.parent:
            asked_for = asked_for.parent
        depth = 0 if asked_for is each.path.fork else asked_for.depth
        if later := self._later_edits.get(each):
            depth = max(depth, later.earlier_end)
        yield Miss(each, min(round(each.layout.tokens(depth)), offered), "first_use")
        yield Miss(each, offered, "single_use")


def _in_time(each: ObservedCall, sent: float | None) -> bool:
    """Whether an entry from that time would still be live. A call without a marker could yet choose the long one."""
    could_choose = not each.layout.breakpoints and HOUR in each.call.rates.writes
    return sent is not None and each.call.at <= sent + (HOUR if could_choose else each.lifetime)


def _changed(each: ObservedCall, edit: Edit, end: int) -> Miss:
    if not edit.sure:
        return Miss(each, end, "unknown", needs="bytes")
    return Miss(each, end, "setting_changed" if edit.section == "settings" else "prefix_changed", edit.block, edit=edit)
