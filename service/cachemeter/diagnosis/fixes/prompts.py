"""Fixes that undo an edit. Each call is given the prompt of the earlier call that it repeats, as far as it does."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.layout import LATER_PIECE, SETTINGS, Layout, block_of
from cachemeter.diagnosis.advice import place_words
from cachemeter.diagnosis.edits import Edit, changed_setting
from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls
from cachemeter.diagnosis.fixes.fix import Fix, Rewrite, in_turn, relaid
from cachemeter.diagnosis.fixes.markers import before_the_end, behind_block, marked
from cachemeter.diagnosis.observations import ObservedCall
from cachemeter.diagnosis.report import Change
from cachemeter.usage.fingerprint import BlockKind

TRIM_STEPS = (5, 10)  # turns; the costlier a read, the shorter the best step
MAX_PLACES = 3  # that one fix names
EXAMPLES = 20  # edits, from which the words for a fix are taken
VARIES = 0.25  # a part that changes in over this share of the edits that have it belongs to no template
DISTURBED = 0.06  # of a text usually shares its pieces with a change; a fingerprint allows a tenth

Edits = dict[ObservedCall, Edit]


def for_an_edit(finding: CacheFinding, examined: ExaminedCalls) -> Iterator[Fix]:
    """The change that undoes the edits, joined to any other without which it would be worthless."""
    if not finding.edits or examined.is_occasional(finding):
        return
    example, edit = next(reversed(finding.edits.items()))
    in_all_routes = 2 * sum(each.own != its.earlier.own for each, its in finding.edits.items()) > len(finding.edits)
    for change, detail, rewrite in _ways_to_undo(finding, examined):
        if example.layout.last_breakpoint <= edit.start:
            in_one_place = edit.end <= example.layout.first_message or len({e.end for e in finding.edits.values()}) == 1
            position = behind_block(edit.reading.name(edit.end - 1)) if in_one_place else before_the_end(0)
            detail, rewrite = f"{detail}, and put a marker on {position.words}", in_turn(marked([position]), rewrite)
        detail = detail[0].upper() + detail[1:] + (", in each route" if in_all_routes else "")
        yield Fix(change, finding.cause, detail, rewrite, in_all_routes)


def _ways_to_undo(finding: CacheFinding, examined: ExaminedCalls) -> Iterator[tuple[Change, str, Rewrite]]:
    block, first = finding.block, min(finding.edits.values(), key=lambda edit: edit.start)
    edits = {each: e for each, e in examined.edits.items() if e.section == first.section and e.start >= first.start}
    if finding.in_history:
        for step in TRIM_STEPS:
            detail = f"leave the history as it was sent, and trim it only once in {step} turns"
            yield "trim_in_steps", detail, _undone(_between_cuts(edits, examined, step), examined, None)
        return
    at_the_end = [edit for edit in finding.edits.values() if not edit.lost]  # of a text
    grows = all(each.call.prompt > edit.earlier.call.prompt for each, edit in finding.edits.items())
    if grows and any(edit.earlier in edits for edit in at_the_end):  # a conversation is sent as one string
        detail = f"send each turn that is added to {block} as a block of its own, and mark the last"
        yield "reorder", detail, _undone(_as_turns(edits, first, examined), examined, {})
        return

    edits = {each: _span_to_undo(each.layout, edit, each.call.rates.automatic) for each, edit in edits.items()}
    runs = _varying_text(edits)
    # A few edits differ in far more than the fault, and a few in less, so the words come from one in between.
    described = [_instructions(finding, each, edits[each], runs[each]) for each in list(finding.edits)[-EXAMPLES:]]
    words = sorted(described, key=lambda words: len("".join(words.values())))[len(described) * 2 // 3]
    spans = [edit.lines for edit in at_the_end if edit.lines]
    if spans and max(first for first, _ in spans) > min(last for _, last in spans):  # the texts differ in length
        words = {"reorder": f"send what is added at the end of {block} as a block of its own"}
    moved = {each: sum(_moved(each.layout, r) for r in runs[each]) for each in edits if edits[each].reading.has_sizes}
    if finding.in_messages:  # passages that merely come twice by chance leave nothing stable
        edits = {each: e for each, e in edits.items() if not e.lost or sum(map(len, runs[each])) < e.end - e.start}
    rewrite = _undone(edits, examined, moved)
    rewrite = in_turn(_with_all_tools(edits), rewrite) if block == "tools" else rewrite
    yield next(iter(words)), ", and ".join(words.values()), rewrite


def _span_to_undo(layout: Layout, edit: Edit, automatic: bool) -> Edit:
    """A fix in front of the messages leaves them as they are. One that nearly reaches a text's marker goes up to it."""
    theirs, end, earlier_end = edit.earlier.layout, edit.end, edit.earlier_end
    if edit.section != "messages":
        end, earlier_end = min(end, layout.first_message), min(earlier_end, theirs.first_message)
    text = layout.block_of(end - 1)
    if not automatic and end < text.stop and _moved(layout, range(end, text.stop)) == 0:
        end, earlier_end = text.stop, theirs.block_of(earlier_end - 1).stop
    return replace(edit, end=end, earlier_end=earlier_end)


def _varying_text(edits: Edits) -> dict[ObservedCall, list[range]]:
    """For each edit, its runs of blocks or pieces that vary. None runs from one block into the next."""
    sent, changed = Counter[int](), Counter[int]()
    for each, edit in edits.items():
        reading, earlier = edit.reading, edit.earlier.reading
        if earlier and reading.line_counts(edit.start) and not reading.is_cut_like(earlier, edit.start):
            continue  # their pieces differ even where their lines do not
        ours = set(each.layout.hashes[edit.start : edit.end])
        theirs = set(edit.earlier.layout.hashes[edit.start : edit.earlier_end])
        sent.update(ours | theirs)
        changed.update(ours ^ theirs)
    runs: dict[ObservedCall, list[range]] = {each: [] for each in edits}
    for each, found in runs.items():
        hashes, kinds = each.layout.hashes, each.layout.kinds
        for part in range(edits[each].start, edits[each].end):
            if changed[hashes[part]] <= VARIES * sent[hashes[part]] or kinds[part] in (BlockKind.TOOL, SETTINGS):
                continue
            # Identical lines are cut by counting, so an earlier change shifts the piece that ends them.
            if not (found and part == each.layout.block_of(part)[-1] and hashes[part - 1] == hashes[part - 2]):
                goes_on = found and found[-1].stop == part and kinds[part] == LATER_PIECE
                found.append(range(found.pop().start if goes_on else part, part + 1))
    return runs


def _moved(layout: Layout, run: range) -> float:
    """The tokens of some varying parts, less those of the stable lines that share their pieces."""
    text = layout.block_of(run.start)
    stable = DISTURBED * sum(layout.sizes[text.start : text.stop]) if len(text) > 1 else 0
    return max(sum(layout.sizes[run.start : run.stop]) - stable, 0)


def _instructions(finding: CacheFinding, observed: ObservedCall, edit: Edit, runs: list[range]) -> dict[Change, str]:
    """What must be done about each difference between the two prompts, the finding's own first."""
    block, reading, theirs = finding.block, edit.reading, edit.earlier.layout
    places = [place_words(reading.name(run.start), reading.lines(run.start, run.stop)) for run in runs[:MAX_PLACES]]
    words: dict[Change, str] = {}
    if edit.section == "settings":
        words["hold_setting"] = f"give {block} one value on every call"
    elif edit.section != "tools" and finding.how == "reordered":
        words["keep_order"] = f"send the blocks from {block} on in one order"
    elif edit.section != "tools":
        places[:1] = [place_words(block, finding.lines)]  # the finding knows the first place better than one edit does
    elif finding.how == "reordered":
        words["keep_order"] = "send the tools in one order, by sorting them"
    elif block != "tools" and len(_tools(observed.layout).keys() - _tools(theirs)) == 1:
        words["hold_block"] = f"keep {block} the same on every call, and put what varies in the last message"
    else:
        words["hold_block"] = "send the same tools, in the same order, on every call"
    if places:
        behind = "behind the cache breakpoint"
        if observed.call.rates.automatic or not 0 < observed.layout.last_breakpoint <= observed.layout.first_message:
            behind = "to the end of the prompt"
            behind += ", behind the last cache breakpoint" if reading.fingerprint.markers else ""
        words["reorder"] = f"move {' and '.join(dict.fromkeys(places))} {behind}"
    if edit.section == "settings" and list(_tools(observed.layout)) != list(_tools(theirs)):
        words["hold_block"] = "send the same tools, in the same order"
    kinds = observed.layout.kinds[edit.start : edit.end] + theirs.kinds[edit.start : edit.earlier_end]
    if SETTINGS in kinds and (setting := changed_setting(observed, edit.earlier)):
        words.setdefault("hold_setting", f"give {setting} one value")
    return words


def _tools(layout: Layout) -> dict[int, float]:
    """The tokens of each tool, by its hash."""
    is_tool = [kind == BlockKind.TOOL for kind in layout.kinds[: layout.first_message]]
    return dict(compress(zip(layout.hashes, layout.sizes, strict=True), is_tool))


def _with_all_tools(edits: Edits) -> Rewrite:
    """Tools that come and go must all be sent, so the prompt grows. A plain list has them all in one block."""
    listed = [_tools(each.layout) for each, edit in edits.items() if edit.reading.fingerprint.whole]
    total = sum({tool: tokens for tools in listed for tool, tokens in tools.items()}.values())
    return relaid(lambda _, layout: layout.resized(0, total - sum(_tools(layout).values())) if listed else layout)


def _between_cuts(edits: Edits, examined: ExaminedCalls, step: int) -> Edits:
    """The edits to undo, if a history is cut only once in `step` turns."""
    turns_since_cut: dict[int | None, int] = {}
    for each in examined.calls:
        earlier = edits[each].earlier.index if each in edits else each.path.extends
        if each in edits or earlier in turns_since_cut:
            turns = turns_since_cut.get(earlier, 0) + 1
            turns_since_cut[each.index] = 0 if each in edits and turns >= step else turns
    return {each: edit for each, edit in edits.items() if turns_since_cut[each.index]}


def _as_turns(edits: Edits, example: Edit, examined: ExaminedCalls) -> Edits:
    """Each prompt is the one before and one more part. A growing text is cut anew at times, which hides some edits."""
    turns, latest, start = {}, dict[int | None, ObservedCall](), block_of(example.reading.kinds, example.start).start
    for each in examined.calls:
        earlier = edits[each].earlier if each in edits else latest.get(each.call.session, each)
        if earlier.call.prompt < each.call.prompt:
            end, earlier_end = len(each.layout.hashes) - 1, len(earlier.layout.hashes)
            turns[each] = replace(example, earlier=earlier, start=min(start, end), end=end, earlier_end=earlier_end)
        latest[each.call.session] = each
    return turns


class _Rewritten(NamedTuple):
    layout: Layout
    start: int  # the depth up to which it is as it was sent
    end: int  # of the edit that was undone, in the prompt as it was sent
    moved: float = 0  # the tokens that went behind its last part


def _undone(edits: Edits, examined: ExaminedCalls, moved: dict[ObservedCall, float] | None) -> Rewrite:
    """A call without an edit follows the first call that sent its fork.

    With `moved`, a prompt keeps its size, and so many of its tokens go to its end. Without, it grows by what the
    earlier prompt had more, and any edit that is not given stays.
    """
    rewritten: dict[ObservedCall, _Rewritten] = {}

    def edit_layout(observed: ObservedCall, layout: Layout) -> Layout:
        edit, fork = edits.get(observed), observed.path.fork
        earlier = edit.earlier if edit else examined.calls[fork.first]
        depth = len(earlier.layout.hashes)
        before = rewritten.get(earlier) or _Rewritten(earlier.layout, depth, depth)
        if not edit and (fork.depth <= before.start or (moved is None and observed in examined.edits)):
            return layout
        start, end, earlier_end = (edit.start, edit.end, edit.earlier_end) if edit else [fork.depth] * 3
        start, gone = min(start, before.start), 0.0
        if earlier_end > before.start or earlier_end == before.end:  # it keeps its distance from the end
            earlier_end += len(before.layout.hashes) - depth
        parts = before.layout.parts(start, earlier_end)
        if moved is not None and parts.hashes:
            gone = moved.get(observed, 0) if edit else before.moved
            parts = parts.resized(0, sum(layout.sizes[start:end]) - gone - sum(parts.sizes))
        layout = replace(layout.spliced(start, end, parts), unlisted=layout.unlisted + gone)
        rewritten[observed] = _Rewritten(layout, start, end if edit else before.end, gone)
        return layout

    return relaid(edit_layout)
