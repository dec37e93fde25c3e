"""Fixes that change what the prompt says, or its order."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import compress, count

from msgspec.structs import replace

from cachemeter.cache.layout import LATER_PIECE, SETTINGS, Layout, part_hash
from cachemeter.cache.reading import Reading
from cachemeter.cache.tree import Lookup
from cachemeter.diagnosis.advice import line_words, rounded
from cachemeter.diagnosis.edits import Edit, changed_setting, runs_of
from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls, commonest
from cachemeter.diagnosis.fixes.fix import Fix, Rewrite, relaid
from cachemeter.diagnosis.fixes.markers import before_the_end, behind_block, marked
from cachemeter.diagnosis.observations import ObservedCall
from cachemeter.diagnosis.report import Change
from cachemeter.usage.fingerprint import BlockKind

TRIM_EVERY = 10  # turns
MAX_PLACES = 3  # that one fix names

_CUT_TEXT = re.compile(b".%c+" % LATER_PIECE, re.DOTALL)  # matches the kinds of its parts


def for_an_edit(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Fix]:
    """The change that undoes the edits, joined to any other without which it would be worthless."""
    if not finding.edits or examination.is_occasional(finding):
        return
    index, edit = next(reversed(finding.edits.items()))
    observations = examination.observations
    example = observations[index]
    change, detail, rewrite = _undoing(finding, examination, edit, example)

    if 2 * sum(bool(each.in_system_too) for each in finding.edits.values()) > len(finding.edits):
        in_system = {version for each in finding.edits.values() for version in each.in_system_too}
        if places := _changing_places(example, in_system):
            detail += f", and move {places} {_behind(example)}"
            rewrite = _one_after_another(_moving_behind(in_system, examination), rewrite)

    if edit.section != "settings" and (setting := _setting_that_varies_too(finding, examination)):
        detail += f", and give {setting} one value"
        rewrite = _one_after_another(rewrite, relaid(lambda _, layout: _without_settings(layout)))

    layout = example.lookup.layout
    if example.reading and not (layout.breakpoints and layout.breakpoints[-1].depth > edit.start):
        last = min(edit.end, len(example.reading.hashes)) - 1  # of the parts that the change makes repeat
        in_one_place = len({each.end for each in finding.edits.values()}) == 1 or last < layout.first_message
        position = behind_block(example.reading.name(last)) if in_one_place else before_the_end(0)
        detail += f", and put a marker on {position.words}"
        rewrite = _one_after_another(marked([position], examination), rewrite)

    across_routes = sum(observations[i].own != observations[each.earlier].own for i, each in finding.edits.items())
    in_all_routes = 2 * across_routes > len(finding.edits)
    yield Fix(change, finding.cause, f"{detail}, in each route" if in_all_routes else detail, rewrite, in_all_routes)


def _undoing(
    finding: CacheFinding, examination: ExaminedCalls, edit: Edit, example: ObservedCall
) -> tuple[Change, str, Rewrite]:
    """`edit` is one of the finding's, and `example` the call that has it."""
    block, edits = finding.block, finding.edits
    versions = {version for each in edits.values() for version in each.versions}
    if edit.section == "settings":
        return "hold_setting", f"Give {block} one value on every call", relaid(lambda _, each: _without_settings(each))
    if finding.in_history:
        detail = f"Leave the history as it was sent, and trim it only once in {TRIM_EVERY} turns"
        return "trim_in_steps", detail, relaid(_TrimmedInSteps(finding, examination))
    if finding.how == "reordered":
        detail = f"Send the blocks from {block} on in one order"
        if edit.section == "tools":
            detail = "Send the tools in one order, by sorting them"
        return "keep_order", detail, relaid(lambda _, layout: _sorted(layout, versions))
    if edit.section == "tools":
        detail = "Send the same tools, in the same order, on every call"
        if block != "tools":
            detail = f"Keep {block} the same on every call, and put what varies in the last message"
        return "hold_block", detail, relaid(_with_the_same_tools(finding, examination))

    at_the_end = {index: each for index, each in edits.items() if not each.lost}  # of a text
    chained = sum(each.earlier in edits for each in at_the_end.values())
    if 2 * chained > len(edits):  # each builds on the one before: a conversation is sent as one string
        detail = f"Send each turn that is added to {block} as a block of its own, and mark the last"
        return "reorder", detail, relaid(_in_turns(at_the_end, examination))
    detail = f"Move {_changing_places(example, versions, finding)} {_behind(example)}"
    spans = [each.lines for each in at_the_end.values() if each.lines]
    if spans and max(first for first, _ in spans) > min(last for _, last in spans):  # the texts differ in length
        detail = f"Send what is added at the end of {block} as a block of its own"
    return "reorder", detail, _moving_behind(versions, examination)


def _behind(example: ObservedCall) -> str:
    return "to the end of the prompt" if example.call.rates.automatic else "behind the cache breakpoint"


def _setting_that_varies_too(finding: CacheFinding, examination: ExaminedCalls) -> str | None:
    """Only one that stands in front of something that is cached matters."""
    changed = []
    for index, edit in finding.edits.items():
        each, earlier = examination.observations[index], examination.observations[edit.earlier]
        layout = each.lookup.layout
        if each.reading and earlier.reading and layout.breakpoints:
            matters = SETTINGS in layout.kinds[: layout.breakpoints[-1].depth]
            changed.append(changed_setting(each, each.reading, earlier.reading) if matters else None)
    varying = [setting for setting in changed if setting]
    return commonest((setting, 1) for setting in varying) if 4 * len(varying) > len(finding.edits) else None


def _one_after_another(first: Rewrite, second: Rewrite) -> Rewrite:
    return lambda index, lookup: second(index, first(index, lookup))


def _changing_places(example: ObservedCall, versions: set[int], finding: CacheFinding | None = None) -> str:
    """A finding knows the first place better than one example does."""

    def words(block: str | None, lines: tuple[int, int] | None) -> str:
        return f"what changes in {line_words(lines)} of {block}" if lines else str(block)

    places = [words(finding.block, finding.lines)] if finding else []
    if reading := example.reading:
        for run in list(runs_of(example.lookup.layout, versions))[len(places) : MAX_PLACES]:
            if run.stop <= len(reading.hashes):
                places.append(words(reading.name(run.start), reading.lines(run.start, run.stop)))
    return " and ".join(dict.fromkeys(places))


def _moving_behind(versions: set[int], examination: ExaminedCalls) -> Rewrite:
    def edit_layout(index: int, layout: Layout) -> Layout:
        reading = examination.observations[index].reading
        if reading is None:
            return layout
        moved = 0.0
        for run in reversed(list(runs_of(layout, versions))):
            tokens, staying = sum(layout.sizes[run.start : run.stop]), _stable_tokens(layout, reading, run)
            rest = _one_part(part_hash(0), staying, layout.kinds[run.start]) if staying else Layout.of([])
            layout, moved = layout.spliced(run.start, run.stop, rest), moved + tokens - staying
        if reading.texts:
            layout = _with_repetitive_texts_whole(layout)
        return replace(layout, unlisted=layout.unlisted + moved)

    return relaid(edit_layout)


def _stable_tokens(layout: Layout, reading: Reading, run: range) -> float:
    """Of some changed parts, the tokens that need not move: all but one line of a text's pieces, within reason."""
    tokens = sum(layout.sizes[run.start : run.stop])
    if not reading.has_sizes:  # the block is known to be small, so its even share of the tokens is really others'
        return tokens
    lines = reading.lines(run.start, run.stop) if run.stop <= len(reading.hashes) else None
    if lines is None:
        return 0
    text, changed_lines = reading.text_of(run.start), lines[1] - lines[0] + 1
    changed_bytes, all_lines = sum(reading.sizes[run.start : run.stop]), sum(text.lines)
    bytes_a_line = (sum(text.sizes) - changed_bytes) / max(all_lines - changed_lines, 1)
    return tokens * min(1, bytes_a_line * min(changed_lines - 1, all_lines / 10) / max(changed_bytes, 1))


def _with_repetitive_texts_whole(layout: Layout) -> Layout:
    """Identical lines can be cut only by counting, so an edit shifts every later cut. One part hides that."""
    for text in reversed(list(_CUT_TEXT.finditer(layout.kinds))):
        start, end = text.span()
        piece, times = Counter(layout.hashes[start:end]).most_common(1)[0]
        if times > max((end - start) / 2, 2):
            layout = layout.spliced(start, end, _one_part(piece, sum(layout.sizes[start:end]), layout.kinds[start]))
    return layout


def _in_turns(edits: dict[int, Edit], examination: ExaminedCalls) -> Callable[[int, Layout], Layout]:
    """Makes each text end with the piece that the next turn has there, so that the next turn extends it."""
    next_turns = {edit.earlier: (index, edit) for index, edit in edits.items()}

    def edit_layout(index: int, layout: Layout) -> Layout:
        if index not in next_turns:
            return layout
        later, edit = next_turns[index]
        piece = examination.observations[later].lookup.layout.hashes[edit.start]
        tokens = sum(layout.sizes[edit.start : edit.earlier_end])
        return layout.spliced(edit.start, edit.earlier_end, _one_part(piece, tokens, LATER_PIECE))

    return edit_layout


def _one_part(own_hash: int, tokens: float, kind: int) -> Layout:
    return replace(Layout.of([(own_hash, tokens)]), kinds=bytes([kind]))


def _without_settings(layout: Layout) -> Layout:
    while (part := layout.kinds.find(SETTINGS)) >= 0:
        layout = layout.spliced(part, part + 1, Layout.of([]))
    return layout


def _sorted(layout: Layout, versions: set[int]) -> Layout:
    places = list(compress(count(), map(versions.__contains__, layout.hashes)))
    hashes, sizes = layout.hashes[:], layout.sizes[:]
    for place, source in zip(places, sorted(places, key=layout.hashes.__getitem__), strict=True):
        hashes[place], sizes[place] = layout.hashes[source], layout.sizes[source]
    return replace(layout, hashes=hashes, sizes=sizes)


def _with_the_same_tools(finding: CacheFinding, examination: ExaminedCalls) -> Callable[[int, Layout], Layout]:
    """Tools that come and go must all be sent, so the prompt may grow."""

    def tools(layout: Layout) -> slice:
        return slice(max(layout.kinds.find(BlockKind.TOOL), 0), layout.kinds.rfind(BlockKind.TOOL) + 1)

    layouts = [examination.observations[index].lookup.layout for index in finding.edits]
    each_once = {
        h: size for each in layouts for h, size in zip(each.hashes[tools(each)], each.sizes[tools(each)], strict=True)
    }
    one_version_each = finding.block != "tools" or all(tools(each).stop == 1 for each in layouts)

    def edit_layout(_: int, layout: Layout) -> Layout:
        own = tools(layout)
        tokens = sum(layout.sizes[own]) if one_version_each else sum(each_once.values())
        return layout.spliced(own.start, own.stop, Layout.of([(part_hash(0), tokens)]))

    return edit_layout


class _TrimmedInSteps:
    """Undoes each change of the history, by taking the history of the call before, until it is time for a step."""

    def __init__(self, finding: CacheFinding, examination: ExaminedCalls) -> None:
        self._edits, self._examination = finding.edits, examination
        self._turns_since_step: dict[int, int] = {}
        self._rewritten: dict[int, tuple[Layout, int]] = {}  # the new layout, and where it begins to differ

    def __call__(self, index: int, layout: Layout) -> Layout:
        edit, path = self._edits.get(index), self._examination.paths[index]
        earlier = edit.earlier if edit else path.extends
        if earlier is None or not (edit or earlier in self._turns_since_step):
            return layout
        turns = self._turns_since_step[index] = self._turns_since_step.get(earlier, 0) + 1
        if edit and turns >= TRIM_EVERY:
            self._turns_since_step[index] = 0
            return layout
        as_sent = self._examination.observations[earlier].lookup.layout
        before, start = self._rewritten.get(earlier, (as_sent, len(as_sent.hashes)))
        end = earlier_end = path.fork.depth
        if edit:
            start, end, earlier_end = min(start, edit.start), edit.end, edit.earlier_end
        history = before.parts(start, len(before.hashes) - (len(as_sent.hashes) - earlier_end))
        self._rewritten[index] = layout.spliced(start, end, history), start
        return self._rewritten[index][0]


def for_a_short_prefix(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Fix]:
    short = [miss for each in examination.findings if each.cause == "too_short" for miss in each.misses]
    example = examination.observations[short[0].index]
    minimum, shortest = example.call.rates.cache.min_tokens, min(miss.node.tokens for miss in short if miss.node)
    padding = Layout.of([(part_hash(0), max(minimum - shortest, 0) + 0.01 * minimum)])
    unmarked = not example.lookup.layout.breakpoints
    mark = marked([behind_block(finding.block or "")] if unmarked else [], examination)

    def rewrite(index: int, lookup: Lookup) -> Lookup:
        lookup = mark(index, lookup)
        return replace(lookup, layout=lookup.layout.spliced(0, 0, padding), min_tokens=minimum)

    detail = f"Lengthen the prefix from about {rounded(shortest):,} tokens to the model's minimum of {minimum:,}"
    yield Fix("lengthen", "too_short", detail + (f", and put a marker on {finding.block}" if unmarked else ""), rewrite)
