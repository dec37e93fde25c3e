"""Fixes that add, move or restore cache markers."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.layout import Breakpoint, Layout
from cachemeter.cache.tree import Lookup
from cachemeter.diagnosis.advice import rounded
from cachemeter.diagnosis.causes import Miss
from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls, commonest
from cachemeter.diagnosis.fixes.fix import Fix, Rewrite, relaid
from cachemeter.diagnosis.observations import ObservedCall

MINOR = 0.02  # of the unmarked tokens; fewer in the messages are not worth a marker
OUTLIERS = 0.02  # the share of calls that may part from the others in front of a new marker


class Position(NamedTuple):
    """Where to put a marker in any of a route's prompts."""

    words: str
    depth: Callable[[ObservedCall], int | None]


def for_a_missing_marker(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Fix]:
    """A marker goes on a block that many calls share, or near the end of a conversation, or on both."""
    misses = [miss for each in examination.findings if each.cause == "unmarked" for miss in each.misses]
    before_messages: Counter[str] = Counter()
    at_message: Counter[str] = Counter()
    near_end: Counter[int] = Counter()
    for miss in misses:
        sent = examination.observations[miss.node.first].lookup.layout if miss.node else None
        if miss.node and sent and miss.node.depth > sent.first_message:
            at_message[miss.block or ""] += miss.tokens
            near_end[len(sent.hashes) - miss.node.depth] += miss.tokens
        elif miss.block:
            before_messages[miss.block] += miss.tokens
    del at_message["messages"]  # a history that only sizes show

    head = [_behind_shared_part(block, misses, examination) for block, _ in before_messages.most_common(1)]
    if max(near_end.values(), default=0) > max(at_message.values(), default=0):
        tail = [before_the_end(near_end.most_common(1)[0][0])]
    else:
        tail = [_behind_shared_part(block, misses, examination) for block, _ in at_message.most_common(1)]
    choices = [head + tail, head] if near_end.total() >= MINOR * before_messages.total() and tail else [head]
    for positions in filter(None, choices):
        words = " and on ".join(position.words for position in positions)
        yield Fix("add_marker", "unmarked", f"Put a cache marker on {words}", marked(positions, examination))
        if any(examination.observations[miss.index].call.write for miss in misses):
            detail = (
                f"Move the last cache marker to {words}"
                if len(positions) == 1
                else f"Put cache markers only on {words}"
            )
            yield Fix("move_breakpoint", "unmarked", detail, marked(positions, examination, as_the_last=True))


def for_large_one_offs(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Fix]:
    """Prompts that nothing reads can be told beforehand if they are far larger than any new prompt that is read."""
    wasted = {
        miss.index for miss in finding.misses if 2 * miss.tokens > examination.observations[miss.index].call.write
    }
    openings = {
        index: path.offered - path.fork.tokens
        for index, (each, path) in enumerate(zip(examination.observations, examination.paths, strict=True))
        if each.own and each.reading and each.call.write and path.extends is None
    }
    limit = 2 * max((tokens for index, tokens in openings.items() if index not in wasted), default=math.inf)
    large = {index for index, tokens in openings.items() if tokens > limit}

    def edit_layout(index: int, layout: Layout) -> Layout:
        return layout.with_breakpoints(layout.breakpoints[:-1]) if index in large else layout

    if large:
        detail = f"Leave the last marker off a call that opens with over {rounded(limit):,} new tokens"
        yield Fix("move_breakpoint", finding.cause, detail, relaid(edit_layout))


def for_wasted_writes(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Fix]:
    """Mark no more than the head that the calls which wasted their writes had in common with others."""
    heads = []
    for miss in finding.misses:
        each, path = examination.observations[miss.index], examination.paths[miss.index]
        head = path.stops[0].node if each.guess and path.stops else path.fork
        is_sized = each.reading is None or each.reading.has_sizes or head.tokens == each.call.read
        if each.call.write and is_sized and head.forks >= 2 and each.min_tokens <= head.tokens < path.offered:
            heads.append((each, head))
    if not heads:
        return
    tokens = median(head.tokens for _, head in heads)
    calls = [each.call for each in examination.observations if each.counts]
    premium = sum(call.rates.premium(call.write, call.write_1h, call.write_12h) for call in calls)
    if premium < sum((1 - call.rates.read) * max(call.read - tokens, 0) for call in calls):
        return  # what is read behind the head repays all writes, so a replay would only show a loss
    size = f"about {rounded(tokens):,} tokens"
    block = commonest(
        (each.reading.name(fork.depth - 1) if each.reading and fork.depth <= len(each.reading.hashes) else None, 1)
        for each, fork in heads
    )
    forks = [replace(miss, node=examination.paths[miss.index].fork, block=block) for miss in finding.misses]
    position = (
        _behind_shared_part(block, forks, examination)
        if block
        else Position("", lambda each: 1 if each.guess else None)
    )
    detail = f"Cache only the shared head ({f'up to {position.words}, ' if block else ''}{size})"
    yield Fix("move_breakpoint", finding.cause, detail, marked([position], examination, as_the_last=True))


def for_an_ignored_marker(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Fix]:
    def rewrite(index: int, lookup: Lookup) -> Lookup:
        return replace(lookup, min_tokens=examination.observations[index].min_tokens)

    yield Fix(
        "pass_markers", finding.cause, "Have the gateway or SDK pass the cache markers on to the provider", rewrite
    )


def for_a_long_turn(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Fix]:
    entries = {miss.index: miss.node for miss in finding.misses if miss.node}

    def edit_layout(index: int, layout: Layout) -> Layout:
        if index not in entries:
            return layout
        marker = Breakpoint(entries[index].depth, examination.observations[index].lifetime)
        return layout.with_breakpoints([marker, *layout.breakpoints])

    detail = "Keep a second marker where the previous call had its last one"
    yield Fix("add_marker", finding.cause, detail, relaid(edit_layout))


def behind_block(name: str, pieces: int | None = None) -> Position:
    """At the end of a block, or after some of its pieces."""

    def depth(observation: ObservedCall) -> int | None:
        reading = observation.reading
        if reading is None or name not in (names := reading.fingerprint.names):
            return None
        end = reading.depth_after(names.index(name))
        return min(reading.block_of(end - 1).start + pieces, end) if pieces and end else end

    return Position(name, depth)


def _behind_shared_part(block: str, misses: list[Miss], examination: ExaminedCalls) -> Position:
    """Where the calls part ways inside a text, behind as much of it as nearly all of them share."""
    shared: list[
        Sequence[int] | None
    ] = []  # for each call, the lines of its shared pieces, or None for the whole block
    for miss in misses:
        reading = examination.observations[miss.index].reading
        if reading and miss.node and miss.block == block and 0 < miss.node.depth <= len(reading.hashes):
            depth = miss.node.depth
            text = reading.block_of(depth - 1)
            is_inside = depth < text.stop
            shared.append(reading.text_of(text.start).lines[: depth - text.start] if is_inside else None)
    shared.sort(key=lambda lines: math.inf if lines is None else sum(lines))
    lines = shared[int(OUTLIERS * len(shared))] if shared else None
    if not lines:
        return behind_block(block)
    part = f"the first {sum(lines)} lines" if lines[-1] else "the unchanging start"
    return Position(
        f"{part} of {block}, as a block of {'their' if lines[-1] else 'its'} own", behind_block(block, len(lines)).depth
    )


def before_the_end(parts: int) -> Position:
    words = f"the last block that the next turn repeats ({parts} before the end)" if parts else "the last message"
    return Position(words, lambda each: len(each.lookup.layout.hashes) - parts)


def marked(positions: Iterable[Position], examination: ExaminedCalls, as_the_last: bool = False) -> Rewrite:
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
