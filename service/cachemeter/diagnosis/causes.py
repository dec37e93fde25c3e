"""Giving every missed token its cause, by replaying the calls beside what they really read.

From its front, a prompt has the tokens that it read, those of an entry that it could have read, those that were sent
before but never stored, those that it repeats behind an edit, and new ones. Any of these stretches may be empty.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from cachemeter.cache.replay import CacheEntry, Caches, read_step, typical_wait
from cachemeter.cache.tree import Node, TreePath
from cachemeter.diagnosis.edits import Edit
from cachemeter.diagnosis.observations import SIZE_ERROR, ObservedCall, missed
from cachemeter.diagnosis.report import CauseName, Evidence
from cachemeter.times import HOUR

CLOCK_ERROR = 1  # second: many senders give whole ones
SLOW = 5  # a reply may begin this many times later than is typical
MOSTLY = 0.8  # reading this share of an entry is reading it, where its size is an estimate

_OTHER_CACHE = {"model_changed", "service_tier_changed"}
_SETTINGS = {
    "prompt_cache_key_changed": "prompt_cache_key",
    "reasoning_effort_changed": "effort",
    "text_format_changed": "text_format",
    "verbosity_changed": "verbosity",
}


class Miss(Struct, gc=False):
    """Some tokens of one call, and why they were not read."""

    index: int  # of the call
    cause: CauseName
    tokens: int
    block: str | None = None
    needs: Evidence | None = None
    edit: Edit | None = None
    node: Node | None = None  # the prefix that should have been read


class Outcome(Struct, gc=False):
    """What the model expected of a call, and the misses that explain the rest."""

    expected: int  # the tokens that it should have read
    misses: list[Miss]
    beyond_the_model: CauseName | None = None  # why it read less than that


def explain_misses(
    observations: Sequence[ObservedCall], paths: Sequence[TreePath], edits: dict[int, Edit], now: float | None
) -> list[Outcome]:
    """An outcome for each call. `now` is None for finished history."""
    finder = _CauseFinder(observations, paths, edits, now)
    outcomes = [finder.follow(index) for index in range(len(observations))]
    return _doubting_guesses(observations, outcomes)


class _CauseFinder:
    """Follows the calls in order, keeping the caches as their real usage left them."""

    def __init__(
        self, observations: Sequence[ObservedCall], paths: Sequence[TreePath], edits: dict[int, Edit], now: float | None
    ) -> None:
        self._observations, self._paths, self._edits, self._now = observations, paths, edits, now
        self._caches = Caches()
        self._last_sent: dict[Node, float] = {}
        self._last_stored: dict[Node, CacheEntry] = {}  # in whichever cache
        self._later_edits = {edit.earlier: edit for edit in edits.values()}

    def follow(self, index: int) -> Outcome:
        observation, path = self._observations[index], self._paths[index]
        call, lookup = observation.call, observation.lookup
        outcome = Outcome(self._caches.readable(lookup, path), [])

        explained = call.read
        for miss in self._stretches(index, outcome):
            if miss.tokens > explained:
                miss.tokens, explained = miss.tokens - explained, miss.tokens
                outcome.misses.append(miss)
        if call.miss_reason and index not in self._edits and missed(call):
            outcome.misses = [_providers_reason(index, call.miss_reason, missed(call))]
            outcome.beyond_the_model = "unknown"

        self._last_stored.update(self._caches.keep(index, lookup, path, call.read))
        if observation.reading:
            node: Node | None = path.end
            while node:
                self._last_sent[node], node = call.at, node.junction
        return outcome

    def _stretches(self, index: int, outcome: Outcome) -> Iterator[Miss]:
        """From the front of the prompt. Here each one's `tokens` is where it ends."""
        observation, path, edit = self._observations[index], self._paths[index], self._edits.get(index)
        call = observation.call
        offered = call.read + missed(call)
        shared = path.fork
        if path.stops and path.stops[-1].node.depth < shared.depth:
            shared = path.stops[-1].node

        def end_of(node: Node) -> int:
            return path.offered if path.stops and node is path.stops[-1].node else min(node.tokens, offered)

        stored = shared
        while stored.parent and stored not in self._last_stored and stored.tokens > call.read:
            stored = stored.parent
        rounded_off = False
        if stored in self._last_stored and end_of(stored) > call.read:
            miss = self._why_not_read(index, stored, end_of(stored), outcome)
            rounded_off = miss is None
            if miss:
                yield miss

        changed = None
        if edit:
            repeats_to = round(path.fork.tokens + edit.lost) if edit.sure else offered
            changed = _edit_miss(index, edit, min(repeats_to, path.tokens))
        if changed and offered:
            yield Miss(index, changed.cause, min(changed.tokens, offered), changed.block, changed.needs, edit)
        elif end_of(shared) > call.read and not (rounded_off and stored is shared):
            yield from self._never_stored(index, shared, end_of(shared))
        if offered > call.read:
            yield from self._new(index, offered)

        if observation.reading and offered < path.tokens:  # behind the last marker, only what repeats in time is missed
            yield from self._never_stored(index, path.fork, path.tokens)
            if changed and edit and edit.lost and self._in_time(observation, self._observations[edit.earlier].call.at):
                yield changed

    def _why_not_read(self, index: int, node: Node, end: int, outcome: Outcome) -> Miss | None:
        """Why an entry that was stored before was missed. None if it was read, as nearly as its size is known."""
        observation, path, edit = self._observations[index], self._paths[index], self._edits.get(index)
        call, rules = observation.call, observation.call.rates.cache
        own, latest = self._caches.entries[observation.lookup.scope].get(node), self._last_stored[node]
        writer = self._observations[(own or latest).writer].call
        measured = observation.reading is None or self._is_measured(node)
        exact = measured and not call.rates.automatic
        if call.read and call.read + read_step(call.rates) > (end if exact else MOSTLY * end):
            return None

        def because(cause: CauseName, needs: Evidence | None = None) -> Miss:
            if outcome.expected > call.read:
                outcome.beyond_the_model = cause
            return Miss(index, cause, end, needs=needs, node=node)

        if not measured and observation.reading and not observation.reading.has_sizes:
            return because("unknown", "bytes")
        if own and own.expires >= call.at and all(not s.reach <= node.depth <= s.node.depth for s in path.stops):
            return because("beyond_lookback")
        if edit and edit.section == "settings":  # on some models a setting loses more than the rules say
            return _edit_miss(index, edit, end)
        if not (call.timed and writer.timed):
            return because("unknown", "timestamp" if observation.reading else "prefix")
        if own is None or own.expires < call.at:
            return because("other_cache" if latest.expires >= call.at else "expired")
        slow_reply = writer.ttft_ms is None and missed(writer) and call.at < writer.at + SLOW * typical_wait(end)
        if call.at < own.ready + CLOCK_ERROR or (slow_reply and not rules.best_effort):
            return because("concurrent")
        if rules.best_effort and call.at > own.used + call.rates.ttl:
            return because("expired")
        if observation.reading is None:
            return because("unknown", "prefix")
        if not exact and not call.read and not rules.best_effort and end < SIZE_ERROR * observation.min_tokens:
            return because("too_short")  # its size is an estimate, and it may never have been stored
        if rules.best_effort:
            return because("unknown")
        return because("unknown", "region" if observation.reading.fingerprint.whole else "request")

    def _is_measured(self, node: Node) -> bool:
        breakpoints = self._observations[node.first].lookup.layout.breakpoints
        return any(each.measured and each.depth == node.depth for each in breakpoints)

    def _never_stored(self, index: int, shared: Node, end: int) -> Iterator[Miss]:
        """The longest prefix that was sent in time to be read, had it been an entry."""
        observation, node = self._observations[index], shared
        reading, layout = observation.reading, observation.lookup.layout
        if reading is None or not reading.has_sizes:
            return
        while node.parent and not self._in_time(observation, self._last_sent.get(node)):
            node = node.parent
        if not node.depth:
            return
        block = reading.name(node.depth - 1) if node.depth <= len(reading.hashes) else "messages"
        end, minimum, automatic = min(node.tokens, end), observation.min_tokens, observation.call.rates.automatic
        marked = [each.depth for each in layout.breakpoints if each.depth <= node.depth and not automatic]
        if observation.unheeded == "marker_ignored":
            yield Miss(index, "marker_ignored", end, node=node)
        elif node.tokens < minimum or (observation.unheeded and node.depth in marked):
            # Without a marker on it, a short prefix matters only if it is most of the prompt, and nearly long enough.
            is_the_bulk = 2 * node.tokens >= max(minimum, self._paths[index].tokens)
            if marked or (is_the_bulk and (automatic or not layout.breakpoints)):
                yield Miss(index, "too_short", end, block, node=node)
        elif not automatic:
            head = layout.first_message
            if 0 < head < node.depth and (head_tokens := round(sum(layout.sizes[:head]))) >= minimum:
                yield Miss(index, "unmarked", min(head_tokens, end), reading.name(head - 1))
            yield Miss(index, "unmarked", end, block, node=node)

    @staticmethod
    def _in_time(observation: ObservedCall, sent: float | None) -> bool:
        """A call that has no marker yet could have one of any lifetime."""
        could_choose = not observation.lookup.layout.breakpoints and HOUR in observation.call.rates.writes
        return sent is not None and observation.call.at <= sent + (HOUR if could_choose else observation.lifetime)

    def _new(self, index: int, offered: int) -> Iterator[Miss]:
        observation, path = self._observations[index], self._paths[index]
        if observation.guess and observation.guess.needs:
            yield Miss(index, "unknown", offered, needs=observation.guess.needs)
            return
        asked_again = path.end
        while asked_again is not path.fork and not asked_again.forks and asked_again.parent:
            asked_again = asked_again.parent
        depth = 0 if asked_again is path.fork else asked_again.depth
        if (later := self._later_edits.get(index)) and later.earlier_end > depth:
            if not later.sure:
                yield Miss(index, "unknown", offered, needs="bytes")
                return
            depth = later.earlier_end
        may_be_read = self._now is not None and self._now < observation.call.at + observation.lifetime
        layout = observation.lookup.layout
        if may_be_read or (layout.breakpoints and depth >= layout.breakpoints[-1].depth):
            yield Miss(index, "first_use", offered)
            return
        if depth:
            yield Miss(index, "first_use", min(round(sum(layout.sizes[:depth])), offered))
        yield Miss(index, "single_use", offered)


def _edit_miss(index: int, edit: Edit, end: int) -> Miss:
    if not edit.sure:
        return Miss(index, "unknown", end, needs="bytes")
    return Miss(
        index, "setting_changed" if edit.section == "settings" else "prefix_changed", end, edit.block, edit=edit
    )


def _providers_reason(index: int, reason: str, tokens: int) -> Miss:
    if reason in _OTHER_CACHE:
        return Miss(index, "other_cache", tokens)
    if reason in _SETTINGS:
        return Miss(index, "setting_changed", tokens, _SETTINGS[reason])
    block = "input" if reason == "context_compacted" else reason.removesuffix("_changed")
    return Miss(index, "prefix_changed", tokens, block, needs="request")


def _doubting_guesses(observations: Sequence[ObservedCall], outcomes: list[Outcome]) -> list[Outcome]:
    """Where the cache contradicts a guess from sizes as often as it bears it out, nothing is known of those calls."""
    confirmed: Counter[object] = Counter()
    refuted: Counter[object] = Counter()
    for observation, outcome in zip(observations, outcomes, strict=True):
        if observation.guess and outcome.expected:
            if outcome.beyond_the_model == "unknown" and observation.call.read < MOSTLY * outcome.expected:
                refuted[observation.guess.group] += 1
            elif observation.call.read:
                confirmed[observation.guess.group] += 1
    failed = {group for group, times in refuted.items() if times >= confirmed[group]}
    guessed = [observation.guess.group in failed for observation in observations if observation.guess]
    # Where many sessions miss for no visible reason, a session of one call may have missed likewise.
    many_failed = sum(guessed) > len(guessed) / 4

    def doubted(index: int, observation: ObservedCall, outcome: Outcome) -> Outcome:
        if observation.guess is None or observation.call.miss_reason or not outcome.misses:
            return outcome
        if observation.guess.group in failed:
            return Outcome(
                outcome.expected, [Miss(index, "unknown", missed(observation.call), needs="prefix")], "unknown"
            )
        last = outcome.misses[-1]
        if many_failed and last.cause == "single_use" and not confirmed[observation.guess.group]:
            misses = [*outcome.misses[:-1], Miss(index, "unknown", last.tokens, needs="prefix")]
            return Outcome(outcome.expected, misses, outcome.beyond_the_model)
        return outcome

    return list(map(doubted, range(len(outcomes)), observations, outcomes)) if failed else outcomes
