"""What the calls cannot show. A diagnosis with a doubt is no all-clear."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from cachemeter.diagnosis.advice import WOULD_TELL
from cachemeter.diagnosis.by_size import MANY
from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls
from cachemeter.diagnosis.report import Cause, Evidence
from cachemeter.diagnosis.timeline import Timeline
from cachemeter.diagnosis.what_if import MIN_WRITES
from cachemeter.economics.figures import Figures
from cachemeter.economics.rates import PricedCall
from cachemeter.words import counted, dollars

MATERIAL = 0.05  # of what the calls cost; less than this could not hide a fault worth fixing
UNSEEN = 0.2  # of that cost, for tokens that were never offered to the cache, since some never repeat


class Doubt(NamedTuple):
    needs: Evidence
    words: str


class _NewBlock(NamedTuple):
    name: str
    bytes: int
    of_a_whole_request: bool


def doubts(
    calls: Sequence[PricedCall],
    examined: ExaminedCalls,
    timeline: Timeline,
    causes: Mapping[CacheFinding, Cause],
    actual: Figures,
) -> Iterator[Doubt]:
    if examined.lifetime_is_unknown:
        yield Doubt("cache_ttl", WOULD_TELL["cache_ttl"])
    for finding, cause in causes.items():
        if finding.tokens >= MATERIAL * actual.effective_tokens and finding not in timeline.ended:
            if finding.needs:
                yield Doubt(finding.needs, cause.explanation)
            elif finding.cause == "single_use":
                yield from _lookalikes(finding, examined)
    yield from _unseen(calls, examined, timeline, actual)
    if 0 < len(calls) < MIN_WRITES and not actual.cache_read_tokens:
        yield Doubt("calls", WOULD_TELL["calls"])


def _lookalikes(finding: CacheFinding, examined: ExaminedCalls) -> Iterator[Doubt]:
    """A block that is new on every call, yet always of one size, probably has one changing value inside."""
    blocks = {}
    for miss in finding.misses:
        each, reading, part = miss.observed, miss.observed.reading, miss.observed.path.fork.depth
        if reading and not reading.fingerprint.pieces and miss.tokens >= each.min_tokens and each.path.extends is None:
            size = sum(reading.sizes[part : part + 1])
            blocks[each] = _NewBlock(reading.name(part), size, reading.fingerprint.whole)
    alike = [block for before, block in pairwise(blocks.values()) if block == before and block.bytes]
    if len(alike) >= max(MANY, len(blocks) / 2):
        block, release = alike[-1], examined.release_of(finding)
        subject = f"Since release {release}, {block.name}" if release else block.name
        cure = "Run `cachemeter check` on two requests" if block.of_a_whole_request else "Send `request` with each call"
        yield Doubt(
            "request",
            f"{subject} differs from call to call while its size stays the same, so it may hold one changing value,"
            f" such as the time. {cure} to find it.",
        )


def _unseen(
    calls: Sequence[PricedCall], examined: ExaminedCalls, timeline: Timeline, actual: Figures
) -> Iterator[Doubt]:
    """Tokens that no fingerprint describes and that were not offered to the cache may repeat, or may not."""
    hidden = {id(call): float(call.prompt) for call in calls}  # all, unless the model could follow the call
    for each, outcome in zip(examined.calls, examined.outcomes, strict=True):
        tokens = each.layout.unlisted
        if each.call.rates.automatic:  # it is offered everything, but sizes alone do not show an edit
            tokens = 0 if each.reading else sum(miss.tokens for miss in outcome.misses if miss.cause == "single_use")
        hidden[id(each.call)] = tokens if tokens >= each.min_tokens else 0
    unseen = [call for call in calls if hidden[id(call)]]
    total = sum(hidden[id(call)] for call in unseen)
    if total <= UNSEEN * actual.effective_tokens or timeline.are_of_the_past(unseen):
        return

    needs: Evidence = "writes" if any(call.rates.writes_hidden for call in unseen) else "request"
    subject, hint = counted(len(unseen), "call"), ""
    if len({call.release for call in unseen}) == 1 and len({call.release for call in calls}) > 1:
        release = unseen[0].release
        subject += f" of release {release}"
        using_the_cache = {call.release for call in calls if call.offered}
        if using_the_cache and release not in using_the_cache:
            hint = " Unlike the others, that release neither writes nor reads, so it may have lost its cache marker."
    usd = sum(hidden[id(call)] * (call.rates.price or 0) for call in unseen)
    spent = f"{dollars(usd)} on input" if usd else f"{total:,.0f} tokens"
    yield Doubt(
        needs,
        f"{subject} spent {spent} that was not cached, and nothing shows whether it repeats.{hint} {WOULD_TELL[needs]}",
    )
