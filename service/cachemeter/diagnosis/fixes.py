"""The changes that could cure a finding. Each is a way to rewrite the route's lookups, and the words for it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.layout import SETTINGS, Breakpoint, Layout, part_hash
from cachemeter.cache.tree import Lookup
from cachemeter.diagnosis.edits import runs_of
from cachemeter.diagnosis.findings import Examination, Finding, commonest
from cachemeter.diagnosis.observations import Observation
from cachemeter.diagnosis.report import CauseName, Change
from cachemeter.usage.fingerprint import BlockKind

TRIM_EVERY = 10  # turns
MAX_PLACES = 3  # that one fix names

# Gives a call's lookup once the change is made, from its index and its lookup before. It sees the calls in order.
Rewrite = Callable[[int, Lookup], Lookup]


class Fix(NamedTuple):
    change: Change
    cause: CauseName | None
    detail: str
    rewrite: Rewrite


class Position(NamedTuple):
    """Where to put a marker in any of a route's prompts."""

    words: str
    depth: Callable[[Observation], int | None]


def fixes_for(finding: Finding, examination: Examination) -> list[Fix]:
    """The likeliest first."""
    return [fix for propose in _PROPOSERS.get(finding.cause, ()) for fix in propose(finding, examination)]


def _relaid(edit_layout: Callable[[int, Layout], Layout]) -> Rewrite:
    return lambda index, lookup: replace(lookup, layout=edit_layout(index, lookup.layout))


def _for_an_edit(finding: Finding, examination: Examination) -> Iterator[Fix]:
    if not finding.edits:
        return
    index, edit = next(reversed(finding.edits.items()))
    versions = {version for each in finding.edits.values() for version in each.versions}
    example = examination.observations[index]
    change: Change = "hold_block"
    if edit.section == "settings":
        change, detail = "hold_setting", f"Give {finding.block} one value on every call"
        rewrite = _relaid(lambda _, layout: _without_settings(layout))
    elif finding.in_history:
        if examination.is_occasional(finding):
            return
        change = "trim_in_steps"
        detail = f"Leave the history as it was sent, and trim it only once in {TRIM_EVERY} turns"
        rewrite = _relaid(_TrimmedInSteps(finding, examination))
    elif finding.how == "reordered":
        change, detail = "keep_order", f"Send the {edit.section} in one order, by sorting them"
        detail = detail if edit.section == "tools" else f"Send the blocks from {finding.block} on in one order"
        rewrite = _relaid(lambda _, layout: _sorted(layout, versions))
    elif edit.section == "tools":
        detail = "Send the same tools, in the same order, on every call"
        if finding.block != "tools":
            detail = f"Keep {finding.block} the same on every call, and put what varies in the last message"
        rewrite = _relaid(_with_the_same_tools(finding, examination))
    else:
        change = "reorder"
        behind = "to the end of the prompt" if example.call.rates.automatic else "behind the cache breakpoint"
        detail = f"Move {_changing_places(finding, example, versions)} {behind}"
        rewrite = _relaid(lambda index, layout: _moved_behind(layout, versions, examination.observations[index]))

    breakpoints = example.lookup.layout.breakpoints
    if example.reading and not (breakpoints and breakpoints[-1].depth > edit.start):  # nothing marks what it frees
        last = min(edit.end, len(example.reading.hashes)) - 1
        in_one_place = (
            len({each.end for each in finding.edits.values()}) == 1 or last < example.lookup.layout.first_message
        )
        position = _behind_block(example.reading.name(last)) if in_one_place else _before_the_end(0)
        mark, rewrite_marked = _marked([position], examination), rewrite
        detail += f", and put a marker on {position.words}"
        yield Fix(change, finding.cause, detail, lambda index, lookup: rewrite_marked(index, mark(index, lookup)))
    else:
        yield Fix(change, finding.cause, detail, rewrite)


def _changing_places(finding: Finding, example: Observation, versions: set[int]) -> str:
    def words(block: str | None, lines: tuple[int, int] | None) -> str:
        return f"what changes in {line_words(lines)} of {block}" if lines else str(block)

    places = {finding.block: words(finding.block, finding.lines)}
    if reading := example.reading:
        for run in list(runs_of(example.lookup.layout, versions))[1:MAX_PLACES]:
            if run.stop <= len(reading.hashes):
                block, lines = reading.name(run.start), reading.lines(run.start, run.stop)
                places.setdefault(f"{block}{lines or ''}", words(block, lines))
    return " and ".join(places.values())


def line_words(lines: tuple[int, int]) -> str:
    return f"line {lines[0]}" if lines[0] == lines[1] else f"lines {lines[0]} to {lines[1]}"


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


def _for_a_missing_marker(finding: Finding, examination: Examination) -> Iterator[Fix]:
    """A marker goes on a block that many calls share, or near the end of a conversation, or on both."""
    unmarked = [miss for each in examination.findings if each.cause == "unmarked" for miss in each.misses]
    at_block: Counter[tuple[str, int]] = Counter()
    near_end: Counter[int] = Counter()
    for miss in unmarked:
        observation, node = examination.observations[miss.index], miss.node
        if not node or not observation.reading or not miss.block:
            continue
        sender = examination.observations[node.first]
        if node.depth <= len(observation.reading.hashes):
            text = observation.reading.block_of(node.depth - 1)
            at_block[miss.block, 0 if node.depth == text.stop else node.depth - text.start] += miss.tokens
        if node.depth > sender.lookup.layout.first_message:
            near_end[len(sender.lookup.layout.hashes) - node.depth] += miss.tokens

    head = [_behind_block(*place, examination) for place, _ in at_block.most_common(1)]
    tail = [_before_the_end(parts) for parts, _ in near_end.most_common(1)]
    moves = bool(near_end) and max(near_end.values()) > max(at_block.values(), default=0)
    if moves:  # then the block to mark as well is the one that conversations share
        shared = (place for place, _ in at_block.most_common() if place[0].startswith(("tools", "system", "instr")))
        head = [_behind_block(*place, examination) for place in list(shared)[:1]]
    positions = head + tail if moves else head
    if positions:
        words = " and on ".join(position.words for position in positions)
        yield Fix("add_marker", "unmarked", f"Put a cache marker on {words}", _marked(positions, examination))
        if any(examination.observations[miss.index].call.write for miss in unmarked):
            detail = f"Move the last cache marker to {positions[-1].words}"
            yield Fix("move_breakpoint", "unmarked", detail, _marked(positions, examination, as_the_last=True))


def _for_wasted_writes(finding: Finding, examination: Examination) -> Iterator[Fix]:
    """Mark no more than the head that the calls which wasted their writes had in common with others."""
    heads = []
    for miss in finding.misses:
        each, path = examination.observations[miss.index], examination.paths[miss.index]
        head = path.stops[0].node if each.guess and path.stops else path.fork
        is_sized = each.reading is None or any(each.reading.sizes) or head.tokens == each.call.read
        if each.call.write and is_sized and head.forks >= 2 and each.min_tokens <= head.tokens < path.offered:
            heads.append((each, head))
    if not heads:
        return
    tokens = median(head.tokens for _, head in heads)
    calls = [each.call for each in examination.observations if each.counts]
    premium = sum(call.rates.premium(call.write, call.write_1h, call.write_12h) for call in calls)
    if premium < sum((1 - call.rates.read) * max(call.read - tokens, 0) for call in calls):
        return  # what is read behind the head repays all writes
    size = f"about {rounded(tokens):,} tokens"
    block = commonest(
        (each.reading.name(fork.depth - 1) if each.reading and fork.depth <= len(each.reading.hashes) else None, 1)
        for each, fork in heads
    )
    position = _behind_block(block) if block else Position("", lambda each: 1 if each.guess else None)
    detail = f"Cache only the shared head ({f'up to {block}, ' if block else ''}{size})"
    yield Fix("move_breakpoint", finding.cause, detail, _marked([position], examination, as_the_last=True))


def _behind_block(name: str, pieces: int = 0, examination: Examination | None = None) -> Position:
    """At the end of a block, or after some of its pieces."""

    def depth(observation: Observation) -> int | None:
        reading = observation.reading
        if reading is None or name not in (names := reading.fingerprint.names):
            return None
        end = reading.depth_after(names.index(name))
        return min(reading.block_of(end - 1).start + pieces, end) if pieces and end else end

    for each in examination.observations if examination and pieces else ():
        if each.reading and (end := depth(each)) and (lines := each.reading.lines(end - 1, end)):
            return Position(f"the first {lines[1]} lines of {name}, as a block of their own", depth)
    return Position(name, depth)


def _before_the_end(parts: int) -> Position:
    words = f"the last block that the next turn repeats ({parts} before the end)" if parts else "the last message"
    return Position(words, lambda each: len(each.lookup.layout.hashes) - parts)


def _marked(positions: Iterable[Position], examination: Examination, as_the_last: bool = False) -> Rewrite:
    def rewrite(index: int, lookup: Lookup) -> Lookup:
        observation, layout = examination.observations[index], lookup.layout
        depths = [depth for position in positions if (depth := position.depth(observation)) and depth > 0]
        if not depths or lookup.rates.automatic:
            return lookup
        kept = [each for each in layout.breakpoints if not as_the_last or each.depth <= max(depths)]
        layout = layout.with_breakpoints([*(Breakpoint(depth, observation.lifetime) for depth in depths), *kept])
        heeded = observation.unheeded != "marker_ignored"
        return replace(lookup, layout=layout, min_tokens=observation.min_tokens if heeded else lookup.min_tokens)

    return rewrite


def _for_a_short_prefix(finding: Finding, examination: Examination) -> Iterator[Fix]:
    short = [miss for each in examination.findings if each.cause == "too_short" for miss in each.misses]
    example = examination.observations[short[0].index]
    minimum, shortest = example.call.rates.cache.min_tokens, min(miss.node.tokens for miss in short if miss.node)
    padding = Layout.of([(part_hash(0), max(minimum - shortest, 0) + 0.01 * minimum)])
    unmarked = not example.lookup.layout.breakpoints
    mark = _marked([_behind_block(finding.block or "")] if unmarked else [], examination)

    def rewrite(index: int, lookup: Lookup) -> Lookup:
        lookup = mark(index, lookup)
        return replace(lookup, layout=lookup.layout.spliced(0, 0, padding), min_tokens=minimum)

    detail = f"Lengthen the prefix from about {rounded(shortest):,} tokens to the model's minimum of {minimum:,}"
    yield Fix("lengthen", "too_short", detail + (f", and put a marker on {finding.block}" if unmarked else ""), rewrite)


def _for_an_ignored_marker(finding: Finding, examination: Examination) -> Iterator[Fix]:
    def rewrite(index: int, lookup: Lookup) -> Lookup:
        return replace(lookup, min_tokens=examination.observations[index].min_tokens)

    yield Fix(
        "pass_markers", finding.cause, "Have the gateway or SDK pass the cache markers on to the provider", rewrite
    )


def _for_a_long_turn(finding: Finding, examination: Examination) -> Iterator[Fix]:
    entries = {miss.index: miss.node for miss in finding.misses if miss.node}

    def edit_layout(index: int, layout: Layout) -> Layout:
        if index not in entries:
            return layout
        marker = Breakpoint(entries[index].depth, examination.observations[index].lifetime)
        return layout.with_breakpoints([marker, *layout.breakpoints])

    detail = "Keep a second marker where the previous call had its last one"
    yield Fix("add_marker", finding.cause, detail, _relaid(edit_layout))


def _for_a_burst(finding: Finding, examination: Examination) -> Iterator[Fix]:
    detail = "Let the first call of a burst begin its reply before sending the rest"
    yield Fix("stagger", finding.cause, detail, lambda _, lookup: replace(lookup, ready=lookup.at))


def _for_other_caches(finding: Finding, examination: Examination) -> Iterator[Fix]:
    """Another model is a choice with other costs, so it is not priced."""
    scopes = {each.call.rates.model: each.lookup.scope for each in examination.observations}
    if len({each.lookup.scope for each in examination.observations if each.own}) > len(scopes):
        detail = "Keep the calls that share a prefix on one account, region and upstream host"
        yield Fix("one_cache", finding.cause, detail, lambda _, each: replace(each, scope=scopes[each.rates.model]))


def rounded(tokens: float) -> int:
    """To three digits."""
    return int(float(f"{tokens:.3g}"))


_PROPOSERS: dict[CauseName, list[Callable[[Finding, Examination], Iterator[Fix]]]] = {
    "prefix_changed": [_for_an_edit, _for_wasted_writes],
    "setting_changed": [_for_an_edit],
    "unmarked": [_for_a_missing_marker],
    "single_use": [_for_wasted_writes],
    "too_short": [_for_a_short_prefix],
    "marker_ignored": [_for_an_ignored_marker],
    "beyond_lookback": [_for_a_long_turn],
    "concurrent": [_for_a_burst],
    "other_cache": [_for_other_caches],
    "unknown": [_for_wasted_writes],
}
