"""What the calls cannot show. A diagnosis with a doubt is no all-clear."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from cachemeter.diagnosis.advice import WOULD_TELL
from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls
from cachemeter.diagnosis.observations import prompt_tokens
from cachemeter.diagnosis.report import Evidence
from cachemeter.diagnosis.what_if import MIN_WRITES
from cachemeter.economics.figures import Figures
from cachemeter.economics.rates import PricedCall
from cachemeter.words import counted, dollars

MATERIAL = 0.05  # of what the calls cost; less than this could not hide a fault worth fixing
UNSEEN = 0.2  # of that cost, for tokens that were never offered to the cache, since some never repeat
SAME_SIZE = 0.005  # the share by which two versions of one block may differ in size


class Doubt(NamedTuple):
    needs: Evidence
    words: str


def doubts(calls: Sequence[PricedCall], examination: ExaminedCalls, actual: Figures) -> Iterator[Doubt]:
    for finding in examination.findings:
        if finding.tokens >= MATERIAL * actual.effective_tokens:
            if finding.needs:
                yield Doubt(finding.needs, "")  # the finding's own explanation says so
            elif finding.cause == "single_use":
                yield from _lookalikes(finding, examination)
    yield from _unseen(calls, examination, actual)
    if 0 < len(calls) < MIN_WRITES and not actual.cache_read_tokens:
        yield Doubt("calls", WOULD_TELL["calls"])


def _lookalikes(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Doubt]:
    """A block that is new on every call, yet always of one size, probably has one changing value inside."""
    blocks = []
    for miss in finding.misses:
        reading, path = examination.observations[miss.index].reading, examination.paths[miss.index]
        part = path.fork.depth
        if reading and path.extends is None and part < len(reading.sizes) and not reading.fingerprint.pieces:
            blocks.append((reading.name(part), reading.sizes[part], reading.fingerprint.whole))
    alike = [a for a, b in pairwise(blocks) if a[0] == b[0] and a[1] and abs(a[1] - b[1]) <= SAME_SIZE * a[1]]
    if len(alike) >= max(2, finding.requests / 2):
        name, _, whole = alike[-1]
        cure = "Run `cachemeter check` on two requests" if whole else "Send `request` with each call"
        name = f"Since release {release}, {name}" if (release := examination.release_of(finding)) else name
        yield Doubt(
            "request",
            f"{name} differs from call to call while its size stays the same, so it may hold one changing value, such"
            f" as the time. {cure} to find it.",
        )


def _unseen(calls: Sequence[PricedCall], examination: ExaminedCalls, actual: Figures) -> Iterator[Doubt]:
    """Tokens that no fingerprint describes and that were not offered to the cache may repeat, or may not."""
    unlisted = {id(each.call): each.lookup.layout.unlisted for each in examination.observations if each.counts}
    unseen = []
    for call in calls:
        tokens = unlisted.get(id(call), prompt_tokens(call))
        if id(call) not in unlisted or (tokens >= call.rates.cache.min_tokens and not call.rates.automatic):
            unseen.append((call, tokens))
    total = sum(tokens for _, tokens in unseen)
    if not total or total < UNSEEN * actual.effective_tokens:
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
