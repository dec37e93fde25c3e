"""What the calls cannot show. A diagnosis with a doubt is no all-clear."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from cachemeter.diagnosis.advice import WOULD_TELL
from cachemeter.diagnosis.by_size import MANY
from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls
from cachemeter.diagnosis.report import Evidence
from cachemeter.diagnosis.what_if import MIN_WRITES
from cachemeter.economics.figures import Figures
from cachemeter.economics.rates import PricedCall
from cachemeter.words import counted, dollars

MATERIAL = 0.05  # of what the calls cost; less than this could not hide a fault worth fixing
UNSEEN = 0.2  # of that cost, for tokens that were never offered to the cache, since some never repeat


class Doubt(NamedTuple):
    needs: Evidence
    words: str


def doubts(calls: Sequence[PricedCall], examined: ExaminedCalls, actual: Figures) -> Iterator[Doubt]:
    for finding in examined.findings:
        if finding.tokens >= MATERIAL * actual.effective_tokens:
            if finding.needs:
                yield Doubt(finding.needs, "")  # the finding's own explanation says so
            elif finding.cause == "single_use":
                yield from _lookalikes(finding, examined)
    yield from _unseen(calls, examined, actual)
    if 0 < len(calls) < MIN_WRITES and not actual.cache_read_tokens:
        yield Doubt("calls", WOULD_TELL["calls"])


def _lookalikes(finding: CacheFinding, examined: ExaminedCalls) -> Iterator[Doubt]:
    """A block that is new on every call, yet always of one size, probably has one changing value inside."""
    blocks = {}
    for miss in finding.misses:
        each, reading, part = miss.observed, miss.observed.reading, miss.observed.path.fork.depth
        if reading and not reading.fingerprint.pieces and miss.tokens >= each.min_tokens and each.path.extends is None:
            blocks[each] = reading.name(part), sum(reading.sizes[part : part + 1]), reading.fingerprint.whole
    alike = [block for before, block in pairwise(blocks.values()) if block == before and block[1]]
    if len(alike) >= max(MANY, len(blocks) / 2):
        name, _, whole = alike[-1]
        cure = "Run `cachemeter check` on two requests" if whole else "Send `request` with each call"
        name = f"Since release {release}, {name}" if (release := examined.release_of(finding)) else name
        yield Doubt(
            "request",
            f"{name} differs from call to call while its size stays the same, so it may hold one changing value, such"
            f" as the time. {cure} to find it.",
        )


def _unseen(calls: Sequence[PricedCall], examined: ExaminedCalls, actual: Figures) -> Iterator[Doubt]:
    """Tokens that no fingerprint describes and that were not offered to the cache may repeat, or may not."""
    hidden = {id(call): float(call.prompt) for call in calls}
    for each, outcome in zip(examined.calls, examined.outcomes, strict=True):
        tokens = each.layout.unlisted
        if each.call.rates.automatic:  # it is offered everything, but sizes alone do not show an edit
            tokens = 0 if each.reading else sum(miss.tokens for miss in outcome.misses if miss.cause == "single_use")
        hidden[id(each.call)] = tokens if tokens >= each.min_tokens else 0
    unseen = [(call, tokens) for call in calls if (tokens := hidden[id(call)])]
    total = sum(tokens for _, tokens in unseen)
    if total <= UNSEEN * actual.effective_tokens:
        return
    needs: Evidence = "writes" if any(call.rates.writes_hidden for call, _ in unseen) else "request"
    usd = sum(tokens * (call.rates.price or 0) for call, tokens in unseen)
    releases = {call.release for call, _ in unseen}
    only = f" of release {unseen[0][0].release}" if len(releases) == 1 < len({c.release for c in calls}) else ""
    spent = f"{dollars(usd)} on input" if usd else f"{total:,.0f} tokens"
    yield Doubt(
        needs,
        f"{counted(len(unseen), 'call')}{only} spent {spent} that was not cached, and nothing shows whether it"
        f" repeats. {WOULD_TELL[needs]}",
    )
