"""CacheFinding where a prompt differs from an earlier one that it otherwise repeats."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, count
from operator import ne
from typing import Literal

from msgspec import Struct

from cachemeter.cache.layout import LATER_PIECE, SETTINGS, Layout, common_depth
from cachemeter.cache.reading import Reading
from cachemeter.cache.tree import TreePath
from cachemeter.diagnosis.observations import ObservedCall, prompt_tokens
from cachemeter.diagnosis.report import How
from cachemeter.usage.fingerprint import BlockKind

MIN_REPEATED = 128  # tokens; fewer behind a changed message are a coincidence, or a closing formula
NEW_PER_REPEATED = 10  # a repeated token behind more new ones than this is a coincidence too
LAST_PARTS = 3  # of a prompt, by which a later one that repeats them finds it

PromptSection = Literal["settings", "tools", "system", "messages"]


class Edit(Struct, gc=False):
    """The parts from `start` to `end` repeat those of an earlier call up to `earlier_end`, but for a change."""

    earlier: int
    start: int
    end: int
    earlier_end: int
    section: PromptSection
    block: str  # or the setting
    how: How | None
    lines: tuple[int, int] | None
    versions: tuple[int, ...]  # the hashes of the parts that differ, in both calls
    lost: float  # the tokens behind the call's fork that it repeats
    in_system_too: tuple[int, ...] = ()  # the same, of the system prompt behind a change of tools or settings
    sure: bool = True  # False where the blocks have no sizes, and the changed one may be the bulk of the prompt


def find_edits(observations: Sequence[ObservedCall], paths: Sequence[TreePath]) -> dict[int, Edit]:
    """By the index of the call."""
    edits = {}
    senders: dict[int, int] = {}  # the last call that had this hash among its last parts, or as its largest
    for index, (observation, path) in enumerate(zip(observations, paths, strict=True)):
        if observation.reading is None:
            continue
        layout, shared = observation.lookup.layout, path.fork.depth
        if shared < len(layout.hashes):
            compared = (_compare(observations, index, path, other) for other in _similar(layout, shared, senders))
            edit = max(filter(None, compared), key=lambda edit: edit.lost, default=None)
            edit = edit or _edit_at_end_of_text(observations, index, path)
            # Without the edit, a short prompt would not have been cached either.
            if edit and (observation.unheeded or path.fork.tokens + edit.lost >= observation.min_tokens):
                edits[index] = edit
        largest = layout.hashes[layout.sizes.index(max(layout.sizes))]
        senders.update(dict.fromkeys([largest, *layout.hashes[-LAST_PARTS:]], index))
    return edits


def _similar(layout: Layout, shared: int, senders: dict[int, int]) -> set[int]:
    """The earlier calls that sent the last, and the largest, of the parts that this one repeats behind its fork."""
    repeated = list(compress(count(shared), map(senders.__contains__, layout.hashes[shared:])))
    if not repeated:
        return set()
    return {senders[layout.hashes[part]] for part in (repeated[-1], max(repeated, key=layout.sizes.__getitem__))}


def _compare(observations: Sequence[ObservedCall], index: int, path: TreePath, other: int) -> Edit | None:
    observation, earlier = observations[index], observations[other]
    ours, theirs = observation.lookup.layout, earlier.lookup.layout
    start = common_depth(ours.hashes.tobytes(), theirs.hashes.tobytes())
    in_messages = start >= ours.first_message and theirs.kinds[start : start + 1] != bytes([SETTINGS])
    if start == len(theirs.hashes) or (in_messages and path.extends is not None):
        return None  # a conversation goes on, and two conversations may well say the same thing
    if theirs.kinds[start] == BlockKind.THINKING and observation.call.rates.cache.drops_thinking:
        return None  # the provider's doing, not the prompt's

    sent = set(theirs.hashes[start:])
    repeats, sizes = list(map(sent.__contains__, ours.hashes[start:])), ours.sizes[start:]
    weights = [size if again else -size / NEW_PER_REPEATED for size, again in zip(sizes, repeats, strict=True)]
    scores = list(accumulate(weights, initial=0))
    end = start + scores.index(max(scores))
    behind = slice(max(path.fork.depth - start, 0), end - start)
    repeated = sum(compress(sizes[behind], repeats[behind]))
    if not repeated or (in_messages and repeated < MIN_REPEATED):
        return None
    span = sum(sizes[behind])
    lost = span if repeated >= 0.9 * span else repeated  # a timestamp's few tokens need no cause of their own
    if observation.reading and not observation.reading.has_sizes:
        lost = sum(theirs.sizes) - path.fork.tokens
    earlier_end = len(theirs.hashes) - theirs.hashes[::-1].index(ours.hashes[end - 1])
    if set(ours.hashes[start:end]) == set(theirs.hashes[start:end]):  # the same parts, in another order
        earlier_end = min(end, len(theirs.hashes))
    return _described(observation, earlier, other, start, end, earlier_end, lost)


def _edit_at_end_of_text(observations: Sequence[ObservedCall], index: int, path: TreePath) -> Edit | None:
    """A text that is mostly as before but ends differently, such as a document with a question appended."""
    observation, start = observations[index], path.fork.depth
    layout, reading, earlier = observation.lookup.layout, observation.reading, observations[path.fork.first]
    if layout.kinds[start] != LATER_PIECE or not reading or not earlier.reading or observation.call.rates.automatic:
        return None
    text = reading.block_of(start)
    if sum(layout.sizes[text.start : start]) < sum(layout.sizes[start : text.stop]):
        return None
    return _described(observation, earlier, path.fork.first, start, text.stop, earlier.reading.block_of(start - 1).stop)


def _described(
    observation: ObservedCall,
    earlier: ObservedCall,
    other: int,
    start: int,
    end: int,
    earlier_end: int,
    lost: float = 0,
) -> Edit | None:
    ours, theirs = observation.lookup.layout, earlier.lookup.layout
    reading, earlier_reading = observation.reading, earlier.reading
    if not reading or not earlier_reading or start >= min(len(reading.hashes), len(theirs.hashes)):
        return None
    kinds = ours.kinds[start], theirs.kinds[start]
    section: PromptSection = "system" if start < ours.first_message else "messages"
    in_system_too: tuple[int, ...] = ()
    if SETTINGS in kinds or BlockKind.TOOL in kinds:
        section = "settings" if SETTINGS in kinds else "tools"
        in_system_too = tuple(
            set(_parts(ours, "system", start, end)) ^ set(_parts(theirs, "system", start, earlier_end))
        )
    if section == "settings":
        setting = changed_setting(observation, reading, earlier_reading) or "settings"
        return Edit(other, start, end, earlier_end, section, setting, None, None, (), lost, in_system_too)

    our_parts, their_parts = _parts(ours, section, start, end), _parts(theirs, section, start, earlier_end)
    added, dropped = set(our_parts).difference(their_parts), set(their_parts).difference(our_parts)
    is_added, is_dropped = ours.hashes[start] in added, theirs.hashes[start] in dropped
    how: How = "edited" if is_added and is_dropped else "inserted" if is_added else "removed"
    versions = added | dropped
    if not is_added and not is_dropped and (section != "messages" or len(our_parts) == len(their_parts)):
        how, versions = "reordered", set(compress(our_parts, map(ne, our_parts, their_parts)))

    block = "tools" if section == "tools" and how != "edited" else reading.name(start)
    text = reading.block_of(start)
    changed_to = next((part for part in range(start + 1, text.stop) if ours.hashes[part] not in added), text.stop)
    lines = reading.lines(start, changed_to) if is_added or start > text.start else None
    sure = reading.has_sizes or _only_grew(observation, earlier, end)
    return Edit(other, start, end, earlier_end, section, block, how, lines, tuple(versions), lost, in_system_too, sure)


def _parts(layout: Layout, section: PromptSection, start: int, end: int) -> Sequence[int]:
    """The hashes of one section's parts, between two depths."""
    if section == "messages":
        return layout.hashes[start:end]
    end = min(end, layout.first_message)
    wanted = (BlockKind.TOOL,) if section == "tools" else (BlockKind.SYSTEM, LATER_PIECE)
    return list(compress(layout.hashes[start:end], map(wanted.__contains__, layout.kinds[start:end])))


def changed_setting(observation: ObservedCall, reading: Reading, earlier: Reading) -> str | None:
    """Of those that differ, the one that loses most."""
    ours, theirs = reading.fingerprint.settings, earlier.fingerprint.settings
    losses = observation.call.rates.cache.setting_loses
    changed = (
        name
        for loss in ("everything", "system", "messages")
        for name in losses
        if losses[name] == loss and ours.get(name) != theirs.get(name)
    )
    return next(changed, None)


def _only_grew(observation: ObservedCall, earlier: ObservedCall, end: int) -> bool:
    """Without sizes, a changed block is known to be small only if the total barely moves, or new blocks follow."""
    ours, theirs = observation.call, earlier.call
    growth = (ours.read + ours.write or prompt_tokens(ours)) - (theirs.read + theirs.write or prompt_tokens(theirs))
    return growth > 0 if end < len(observation.lookup.layout.hashes) else abs(growth) <= 32 + prompt_tokens(ours) / 1000


def runs_of(layout: Layout, hashes: set[int]) -> Iterator[range]:
    """The stretches of a layout that have these hashes. None runs from one block into the next."""
    start = end = 0
    for part in compress(count(), map(hashes.__contains__, layout.hashes)):
        if part != end or layout.kinds[part] != LATER_PIECE:
            if end:
                yield range(start, end)
            start = part
        end = part + 1
    if end:
        yield range(start, end)
