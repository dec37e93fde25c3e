"""The misses of a route's calls, added up by cause and place."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from cachemeter.cache.tree import TreePath, place
from cachemeter.diagnosis.causes import Miss, Outcome, explain_misses
from cachemeter.diagnosis.edits import Edit, find_edits
from cachemeter.diagnosis.observations import ObservedCall, UnpackedCall, observe
from cachemeter.diagnosis.report import CauseName, Evidence, How

MAX_NAMED = 10  # blocks; senders name their own, so there may be as many names as calls
MAX_VARIANTS = 2  # changes; a prompt that takes a few forms, each of which then serves many calls, is not at fault
MIN_SERVED = 3
MIN_TURNS = 4  # between two cuts of a history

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
        return len({miss.index for miss in self.misses})

    @cached_property
    def edits(self) -> dict[int, Edit]:
        return {miss.index: miss.edit for miss in self.misses if miss.edit}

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
        return self.in_messages and self.how != "reordered" and (moves or self.how == "removed")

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
    """What a replay found. The first three lists have an item for each call that the model could follow."""

    observations: list[ObservedCall]
    paths: list[TreePath]
    outcomes: list[Outcome]
    findings: list[CacheFinding]  # the largest first
    findings_of_readers: list[CacheFinding]  # the edits that keep other routes from reading this one's entries

    @cached_property
    def _has_several_releases(self) -> bool:
        return len({each.call.release for each in self.observations if each.own}) > 1

    def release_of(self, finding: CacheFinding) -> str | None:
        """The release that nearly all of a finding's tokens belong to, where the route has others."""
        tokens: Counter[str | None] = Counter()
        for miss in finding.misses if self._has_several_releases else ():
            tokens[self.observations[miss.index].call.release] += miss.tokens
        return next((release for release, count in tokens.items() if count >= 0.9 * finding.tokens), None)

    def is_occasional(self, finding: CacheFinding) -> bool:
        """A history must be cut some time. That is no fault if several turns then read what the cut wrote."""
        descendants = set(finding.edits)
        for index, path in enumerate(self.paths if finding.in_history else ()):
            if path.extends in descendants:
                descendants.add(index)
        return finding.in_history and len(descendants) >= MIN_TURNS * len(finding.edits)


def examine(
    records: Sequence[UnpackedCall], now: float | None, check_deadline: Callable[[], None] = lambda: None
) -> ExaminedCalls:
    check_deadline()
    observations = observe(records)
    check_deadline()
    paths = place([observation.lookup for observation in observations])
    edits = find_edits(observations, paths)
    check_deadline()
    outcomes = explain_misses(observations, paths, edits, now)
    own: list[Miss] = []
    of_readers: list[Miss] = []
    for observation, outcome in zip(observations, outcomes, strict=True):
        if observation.counts:
            own += outcome.misses
        elif observation.in_window:
            of_readers += [miss for miss in outcome.misses if miss.edit and observations[miss.edit.earlier].own]
    return ExaminedCalls(observations, paths, outcomes, _findings(own, paths), _findings(of_readers, paths))


def _findings(misses: Iterable[Miss], paths: Sequence[TreePath]) -> list[CacheFinding]:
    findings = _merge_moving(_grouped((miss.cause, miss.block, [miss]) for miss in misses))
    findings = _grouped(
        ("first_use", None, each.misses) if _is_a_variant(each, paths) else (each.cause, each.block, each.misses)
        for each in findings
    )
    named = [each for each in findings if each.block][:MAX_NAMED]
    return _grouped((each.cause, each.block if each in named else None, each.misses) for each in findings)


def commonest(weighted: Iterable[tuple[T, float]]) -> T | None:
    weights: defaultdict[T, float] = defaultdict(float)
    for value, weight in weighted:
        weights[value] += weight
    return max(weights, key=weights.__getitem__, default=None)


def _grouped(rows: Iterable[tuple[CauseName, str | None, list[Miss]]]) -> list[CacheFinding]:
    groups: defaultdict[tuple[CauseName, str | None], list[Miss]] = defaultdict(list)
    for cause, block, misses in rows:
        groups[cause, block] += misses
    findings = [CacheFinding(cause, block, misses) for (cause, block), misses in groups.items()]
    return sorted(findings, key=lambda finding: -finding.tokens)


def _merge_moving(findings: list[CacheFinding]) -> list[CacheFinding]:
    """A fault that moves along the messages, or among the tools, is one finding, named for that list."""

    def list_of(finding: CacheFinding) -> str | None:
        field = (finding.block or "").partition("[")[0]
        return field if field in ("tools", "messages", "input", "contents") else None

    calls: Counter[tuple[CauseName, str | None]] = Counter()
    for finding in findings:
        calls[finding.cause, list_of(finding)] += finding.requests

    def block(finding: CacheFinding) -> str | None:
        field = list_of(finding)
        return field if field and 2 * finding.requests <= calls[finding.cause, field] else finding.block

    return _grouped((finding.cause, block(finding), finding.misses) for finding in findings)


def _is_a_variant(finding: CacheFinding, paths: Sequence[TreePath]) -> bool:
    """A deploy, or the arms of a test, make new entries once, and later conversations share them."""
    if finding.cause not in ("prefix_changed", "setting_changed", "unmarked") or finding.requests > MAX_VARIANTS:
        return False
    for miss in finding.misses:
        path, served = paths[miss.index], 0
        node = path.end
        while node is not path.fork and node.parent:
            served, node = served + node.forks, node.parent
        if served < MIN_SERVED:
            return False
    return True
