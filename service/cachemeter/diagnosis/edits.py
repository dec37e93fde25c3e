"""Finding where a prompt differs from an earlier one that it otherwise repeats."""

from collections.abc import Sequence
from itertools import accumulate, compress, count
from operator import indexOf
from typing import Literal

from msgspec import Struct

from cachemeter.cache.layout import LATER_PIECE, SETTINGS, common_depth
from cachemeter.cache.reading import Reading
from cachemeter.diagnosis.observations import ObservedCall
from cachemeter.diagnosis.report import How
from cachemeter.usage.fingerprint import BlockKind

MIN_REPEATED = 128  # tokens; fewer behind a changed message are a coincidence, or a closing formula
NEW_PER_REPEATED = 10  # a repeated token behind more new ones than this is a coincidence too
LAST_PARTS = 3  # of a prompt, by which a later one that repeats them finds it
SMALL_CHANGE = 50  # tokens, by which a changed value may lengthen or shorten a prompt

PromptSection = Literal["settings", "tools", "system", "messages"]


class Edit(Struct, gc=False):
    """The parts from `start` to `end` repeat those of an earlier call up to `earlier_end`, but for a change."""

    reading: Reading
    earlier: ObservedCall
    start: int
    end: int
    earlier_end: int
    lost: float  # the tokens behind the call's fork that it repeats; none if the change ends a text
    section: PromptSection
    block: str  # or the setting
    how: How | None = None
    lines: tuple[int, int] | None = None
    sure: bool = True  # False where the blocks have no sizes, and the changed one may be the bulk of the prompt


def find_edits(calls: Sequence[ObservedCall]) -> dict[ObservedCall, Edit]:
    edits = {}
    senders: dict[int, ObservedCall] = {}  # the last call that had this hash among its last parts, or as its largest
    for each in calls:
        if each.reading is None:
            continue
        layout, fork = each.layout, each.path.fork
        # It is compared with the calls that sent the last, and the largest, of the parts that it repeats.
        repeated = list(compress(count(fork.depth), map(senders.__contains__, layout.hashes[fork.depth :])))
        parts = [repeated[-1], max(repeated, key=layout.sizes.__getitem__)] if repeated else []
        similar = dict.fromkeys(senders[layout.hashes[part]] for part in parts)
        compared = filter(None, (_compare(each, each.reading, earlier) for earlier in similar))
        edit = max(compared, key=lambda edit: edit.lost, default=None)
        edit = edit or _edit_at_end_of_text(each, each.reading, calls[fork.first])
        if edit and fork.tokens + edit.lost >= each.min_tokens:  # or it would not have been cached anyway
            edits[each] = edit
        largest = layout.hashes[layout.sizes.index(max(layout.sizes))]
        senders.update(dict.fromkeys([largest, *layout.hashes[-LAST_PARTS:]], each))
    return edits


def _compare(observed: ObservedCall, reading: Reading, earlier: ObservedCall) -> Edit | None:
    ours, theirs, fork = observed.layout, earlier.layout, observed.path.fork
    start = common_depth(ours.hashes.tobytes(), theirs.hashes.tobytes())
    in_messages = start >= max(ours.first_message, theirs.first_message)
    if start == len(theirs.hashes) or (in_messages and observed.path.extends is not None):
        return None  # a conversation goes on, and two conversations may well say the same thing
    if theirs.kinds[start] == BlockKind.THINKING and observed.call.rates.cache.drops_thinking:
        return None  # the provider's doing, not the prompt's

    # The edit ends where the repeated tokens most outweigh the new ones.
    repeats, sizes = list(map(set(theirs.hashes[start:]).__contains__, ours.hashes[start:])), ours.sizes[start:]
    weights = [size if again else -size / NEW_PER_REPEATED for size, again in zip(sizes, repeats, strict=True)]
    scores = list(accumulate(weights, initial=0))
    end = start + scores.index(max(scores))
    behind_fork = slice(fork.depth - start, end - start)
    lost, span = sum(compress(sizes[behind_fork], repeats[behind_fork])), sum(sizes[behind_fork])
    if not lost or (in_messages and lost < MIN_REPEATED):
        return None
    if not reading.has_sizes:
        lost = sum(theirs.sizes) - ours.tokens(fork.depth)
    elif lost >= span - span / NEW_PER_REPEATED:  # a timestamp's few tokens need no cause of their own
        lost = span
    not_repeated = indexOf(map(set(ours.hashes[start:end]).__contains__, reversed(theirs.hashes)), True)
    return _described(observed, reading, earlier, start, end, len(theirs.hashes) - not_repeated, lost)


def _edit_at_end_of_text(observed: ObservedCall, reading: Reading, earlier: ObservedCall) -> Edit | None:
    """A text that is mostly as before but ends differently, such as a document with a question appended."""
    layout, start = observed.layout, observed.path.fork.depth
    if layout.kinds[start : start + 1] != bytes([LATER_PIECE]) or observed.call.rates.automatic:
        return None
    text = layout.block_of(start)
    repeated, new = sum(layout.sizes[text.start : start]), sum(layout.sizes[start : text.stop])
    if start == len(earlier.layout.hashes) or repeated < new:
        return None
    return _described(observed, reading, earlier, start, text.stop, earlier.layout.block_of(start - 1).stop, 0)


def _described(
    observed: ObservedCall, reading: Reading, earlier: ObservedCall, start: int, end: int, earlier_end: int, lost: float
) -> Edit:
    ours, theirs = observed.layout, earlier.layout
    kinds = ours.kinds[start], theirs.kinds[start]
    if SETTINGS in kinds:
        setting = changed_setting(observed, earlier) or "settings"
        return Edit(reading, earlier, start, end, earlier_end, lost, "settings", setting)
    section: PromptSection = "system" if start < ours.first_message else "messages"
    section = "tools" if BlockKind.TOOL in kinds else section

    sent = theirs.hashes[start:earlier_end]
    is_added, is_dropped = ours.hashes[start] not in sent, theirs.hashes[start] not in ours.hashes[start:end]
    how: How = "edited" if is_added and is_dropped else "inserted" if is_added else "removed"
    if not is_added and not is_dropped and (section != "messages" or end == earlier_end):
        how = "reordered"  # a history that repeats its own messages is told from this by its length

    block = "tools" if section == "tools" and how != "edited" else reading.name(start)
    text = ours.block_of(start)
    changed_to = next((part for part in range(start + 1, text.stop) if ours.hashes[part] in sent), text.stop)
    cut_alike = earlier.reading and reading.is_cut_like(earlier.reading, start)
    lines = reading.lines(start, changed_to) if cut_alike and (is_added or start > text.start) else None
    # Without sizes, a changed block is known to be small only if the total barely moves, or new blocks follow.
    growth = observed.call.offered - earlier.call.offered
    sure = reading.has_sizes or (growth > 0 if end < len(ours.hashes) else abs(growth) <= SMALL_CHANGE)
    return Edit(reading, earlier, start, end, earlier_end, lost, section, block, how, lines, sure)


def changed_setting(observed: ObservedCall, earlier: ObservedCall) -> str | None:
    """Of the settings that differ between two calls, the one that loses most."""
    ours, theirs = (call.reading.fingerprint.settings if call.reading else {} for call in (observed, earlier))
    losses = observed.call.rates.cache.setting_loses
    by_loss = (name for loss in ("everything", "system", "messages") for name in losses if losses[name] == loss)
    return next((name for name in by_loss if ours.get(name) != theirs.get(name)), None)
