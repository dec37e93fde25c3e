"""The misses of a route's calls, added up by cause and place."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from cachemeter.diagnosis.causes import CauseFinder, Miss, Outcome
from cachemeter.diagnosis.edits import Edit, find_edits
from cachemeter.diagnosis.observations import ObservedCall, UnpackedCall, observe
from cachemeter.diagnosis.report import CauseName, Evidence, How
from cachemeter.usage.fingerprint import BlockKind

MAX_NAMED = 10  # blocks; senders name their own, so there may be as many names as calls
MAX_VARIANTS = 2  # changes; a prompt that takes a few forms, each of which then serves many calls, is not at fault
MIN_SERVED = 3
MIN_TURNS = 4  # between two cuts of a history
OF_ONE_RELEASE = 0.9  # of a finding's tokens

_OF_A_CONVERSATION = BlockKind.ASSISTANT, BlockKind.TOOL_RESULT

T = TypeVar("T")


@dataclass(eq=False)
class CacheFinding:
    """The misses that have one cause in one place."""

    cause: CauseName
    block: str | None
    misses: list[Miss]

    @cached_property
    def tokens(self) -> int:
        return sum(miss.tokens for miss in self.misses)

    @cached_property
    def requests(self) -> int:
        return len({miss.observed for miss in self.misses})

    @cached_property
    def edits(self) -> dict[ObservedCall, Edit]:
        return {miss.observed: miss.edit for miss in self.misses if miss.edit}

    @cached_property
    def how(self) -> How | None:
        return commonest((miss.edit.how, miss.tokens) for miss in self.misses if miss.edit)

    @cached_property
    def needs(self) -> Evidence | None:
        return commonest((miss.needs, miss.tokens) for miss in self.misses)

    @cached_property
    def in_messages(self) -> bool:
        return any(edit.section == "messages" for edit in self.edits.values())

    @cached_property
    def in_history(self) -> bool:
        """Whether it is a change of earlier turns, rather than of one place in a template."""
        moves = len({edit.block for edit in self.edits.values()}) > 1
        of_a_reply = any(each.layout.kinds[edit.start] in _OF_A_CONVERSATION for each, edit in self.edits.items())
        return self.in_messages and self.how != "reordered" and (moves or of_a_reply or self.how == "removed")

    @cached_property
    def lines(self) -> tuple[int, int] | None:
        """Each edit spans the changed line and some others, so the line is where they all overlap."""
        spans = [edit.lines for edit in self.edits.values() if edit.lines]
        if not spans or self.in_history:
            return None
        first, last = max(first for first, _ in spans), min(last for _, last in spans)
        return (first, last) if first <= last else commonest((span, 1) for span in spans)


@dataclass
class ExaminedCalls:
    """What a replay found."""

    calls: list[ObservedCall]
    outcomes: list[Outcome]  # one for each call
    edits: dict[ObservedCall, Edit]
    findings: list[CacheFinding]  # the largest first
    findings_of_readers: list[CacheFinding]  # the edits that keep other routes from reading this one's entries

    def release_of(self, finding: CacheFinding) -> str | None:
        """The release that nearly all of a finding's tokens belong to, where the route has others."""
        release = commonest((miss.observed.call.release, miss.tokens) for miss in finding.misses)
        tokens = sum(miss.tokens for miss in finding.misses if miss.observed.call.release == release)
        has_others = any(each.own and each.call.release != release for each in self.calls)
        return release if has_others and tokens >= OF_ONE_RELEASE * finding.tokens else None

    def is_occasional(self, finding: CacheFinding) -> bool:
        """A history must be cut some time. That is no fault if several turns then read what the cut wrote."""
        turns = {each.index for each in finding.edits}
        for each in self.calls:
            if each.path.extends in turns:
                turns.add(each.index)
        # The calls may end soon after a conversation's last cut, so that one needs only a single turn.
        cut_again = sum(edit.earlier.index in turns for edit in finding.edits.values())
        return finding.in_history and len(turns) >= 2 * len(finding.edits) + (MIN_TURNS - 2) * cut_again


def examine(
    records: Sequence[UnpackedCall], now: float | None, check_deadline: Callable[[], None] = lambda: None
) -> ExaminedCalls:
    check_deadline()
    calls = observe(records)
    check_deadline()
    edits = find_edits(calls)
    check_deadline()
    outcomes = list(map(CauseFinder(calls, edits, now).follow, calls))
    misses = [miss for outcome in outcomes for miss in outcome.misses if miss.observed.in_window]
    own = [miss for miss in misses if miss.observed.own]
    of_readers = [miss for miss in misses if not miss.observed.own and miss.edit and miss.edit.earlier.own]
    return ExaminedCalls(calls, outcomes, edits, _findings(own), _findings(of_readers))


def commonest(weighted: Iterable[tuple[T, float]]) -> T | None:
    weights: defaultdict[T, float] = defaultdict(float)
    for value, weight in weighted:
        weights[value] += weight
    return max(weights, key=weights.__getitem__, default=None)


def _findings(misses: Iterable[Miss]) -> list[CacheFinding]:
    findings = _merge_moving(_grouped((miss.cause, miss.block, [miss]) for miss in misses))
    findings = _grouped(
        ("first_use", None, each.misses) if _is_a_variant(each) else (each.cause, each.block, each.misses)
        for each in findings
    )
    named = [each for each in findings if each.block][:MAX_NAMED]
    return _grouped((each.cause, each.block if each in named else None, each.misses) for each in findings)


def _grouped(rows: Iterable[tuple[CauseName, str | None, list[Miss]]]) -> list[CacheFinding]:
    groups: defaultdict[tuple[CauseName, str | None], list[Miss]] = defaultdict(list)
    for cause, block, misses in rows:
        groups[cause, block] += misses
    findings = [CacheFinding(cause, block, misses) for (cause, block), misses in groups.items()]
    return sorted(findings, key=lambda finding: -finding.tokens)


def _merge_moving(findings: list[CacheFinding]) -> list[CacheFinding]:
    """A fault that moves along the messages, or among the tools, is one finding, named for that list."""
    lists = {each: (each.block or "").partition("[")[0] for each in findings}
    calls: Counter[tuple[CauseName, str]] = Counter()
    for each, name in lists.items():
        calls[each.cause, name] += each.requests

    def moves(finding: CacheFinding) -> bool:
        is_listed = lists[finding] in ("tools", "messages", "input", "contents")
        return is_listed and 2 * finding.requests <= calls[finding.cause, lists[finding]]

    return _grouped((each.cause, lists[each] if moves(each) else each.block, each.misses) for each in findings)


def _is_a_variant(finding: CacheFinding) -> bool:
    """A deploy, or the arms of a test, make new entries once, and later conversations share them."""

    def served(observed: ObservedCall) -> int:
        node, forks = observed.path.end, 0
        while node is not observed.path.fork and node.parent:
            node, forks = node.parent, forks + node.forks
        return forks

    is_a_change = finding.cause in ("prefix_changed", "setting_changed", "unmarked")
    return (
        is_a_change
        and finding.requests <= MAX_VARIANTS
        and all(served(m.observed) >= MIN_SERVED for m in finding.misses)
    )
