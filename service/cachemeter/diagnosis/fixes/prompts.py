"""Fixes that change what the prompt says, or its order."""

from collections.abc import Callable, Iterator
from itertools import compress, count

from msgspec.structs import replace

from cachemeter.cache.layout import SETTINGS, Layout, part_hash
from cachemeter.cache.tree import Lookup
from cachemeter.diagnosis.advice import line_words, rounded
from cachemeter.diagnosis.edits import changed_setting, runs_of
from cachemeter.diagnosis.findings import Examination, Finding, commonest
from cachemeter.diagnosis.fixes.fix import Fix, Rewrite, relaid
from cachemeter.diagnosis.fixes.markers import before_the_end, behind_block, marked
from cachemeter.diagnosis.observations import Observation
from cachemeter.diagnosis.report import Change
from cachemeter.usage.fingerprint import BlockKind

TRIM_EVERY = 10  # turns
MAX_PLACES = 3  # that one fix names


def for_an_edit(finding: Finding, examination: Examination) -> Iterator[Fix]:
    if not finding.edits:
        return
    index, edit = next(reversed(finding.edits.items()))
    versions = {version for each in finding.edits.values() for version in each.versions}
    example = examination.observations[index]
    change: Change = "hold_block"
    behind = "to the end of the prompt" if example.call.rates.automatic else "behind the cache breakpoint"
    if edit.section == "settings":
        change, detail = "hold_setting", f"Give {finding.block} one value on every call"
        rewrite = relaid(lambda _, layout: _without_settings(layout))
    elif finding.in_history:
        if examination.is_occasional(finding):
            return
        change = "trim_in_steps"
        detail = f"Leave the history as it was sent, and trim it only once in {TRIM_EVERY} turns"
        rewrite = relaid(_TrimmedInSteps(finding, examination))
    elif finding.how == "reordered":
        change, detail = "keep_order", f"Send the {edit.section} in one order, by sorting them"
        detail = detail if edit.section == "tools" else f"Send the blocks from {finding.block} on in one order"
        rewrite = relaid(lambda _, layout: _sorted(layout, versions))
    elif edit.section == "tools":
        detail = "Send the same tools, in the same order, on every call"
        if finding.block != "tools":
            detail = f"Keep {finding.block} the same on every call, and put what varies in the last message"
        rewrite = relaid(_with_the_same_tools(finding, examination))
    else:
        change = "reorder"
        detail = f"Move {_changing_places(example, versions, finding)} {behind}"
        at_the_end = [each.lines for each in finding.edits.values() if each.lines and not each.lost]
        if at_the_end and max(first for first, _ in at_the_end) > min(last for _, last in at_the_end):  # it moves
            detail = f"Send what is added at the end of {finding.block} as a block of its own"
        rewrite = relaid(lambda index, layout: _moved_behind(layout, versions, examination.observations[index]))

    if 2 * sum(bool(each.in_system_too) for each in finding.edits.values()) > len(finding.edits):
        later = {version for each in finding.edits.values() for version in each.in_system_too}
        if places := _changing_places(example, later):  # a second fault, which would leave the first fix worthless
            detail += f", and move {places} {behind}"
            moved = relaid(lambda index, layout: _moved_behind(layout, later, examination.observations[index]))
            rewrite = _one_after_another(moved, rewrite)

    if edit.section != "settings" and (setting := _setting_that_varies_too(finding, examination)):
        detail += f", and give {setting} one value"
        rewrite = _one_after_another(rewrite, relaid(lambda _, layout: _without_settings(layout)))

    breakpoints = example.lookup.layout.breakpoints
    if example.reading and not (breakpoints and breakpoints[-1].depth > edit.start):  # nothing marks what it frees
        last = min(edit.end, len(example.reading.hashes)) - 1
        in_one_place = (
            len({each.end for each in finding.edits.values()}) == 1 or last < example.lookup.layout.first_message
        )
        position = behind_block(example.reading.name(last)) if in_one_place else before_the_end(0)
        detail += f", and put a marker on {position.words}"
        rewrite = _one_after_another(marked([position], examination), rewrite)
    yield Fix(change, finding.cause, detail, rewrite)


def _setting_that_varies_too(finding: Finding, examination: Examination) -> str | None:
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


def _changing_places(example: Observation, versions: set[int], finding: Finding | None = None) -> str:
    """A finding knows the first place better than one example does."""

    def words(block: str | None, lines: tuple[int, int] | None) -> str:
        return f"what changes in {line_words(lines)} of {block}" if lines else str(block)

    places = [words(finding.block, finding.lines)] if finding else []
    if reading := example.reading:
        for run in list(runs_of(example.lookup.layout, versions))[len(places) : MAX_PLACES]:
            if run.stop <= len(reading.hashes):
                places.append(words(reading.name(run.start), reading.lines(run.start, run.stop)))
    return " and ".join(dict.fromkeys(places))


def _moved_behind(layout: Layout, versions: set[int], observation: Observation) -> Layout:
    """A changed piece of a text is mostly lines that do not change, and those stay."""
    reading, moved = observation.reading, 0.0
    if reading is None:
        return layout
    for run in reversed(list(runs_of(layout, versions))):
        tokens, staying = sum(layout.sizes[run.start : run.stop]), 0.0
        if run.stop <= len(reading.hashes) and (lines := reading.lines(run.start, run.stop)):
            text = reading.block_of(run.start)
            all_lines = sum(reading.texts[int(reading.blocks[run.start])].lines)
            changed_lines = lines[1] - lines[0] + 1
            others = sum(observation.lookup.layout.sizes[text.start : text.stop]) - tokens
            tokens_a_line = others / max(all_lines - changed_lines, 1)
            staying = min(tokens, tokens_a_line * min(changed_lines - 1, all_lines / 10))
        elif not any(reading.sizes):  # the block is known to be small, and its share of the tokens is not its own
            staying = tokens
        rest = replace(Layout.of([(part_hash(0), staying)]), kinds=layout.kinds[run.start : run.start + 1])
        layout, moved = (
            layout.spliced(run.start, run.stop, rest if staying else Layout.of([])),
            moved + tokens - staying,
        )
    return replace(layout, unlisted=layout.unlisted + moved)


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


def _with_the_same_tools(finding: Finding, examination: Examination) -> Callable[[int, Layout], Layout]:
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

    def __init__(self, finding: Finding, examination: Examination) -> None:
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


def for_a_short_prefix(finding: Finding, examination: Examination) -> Iterator[Fix]:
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
