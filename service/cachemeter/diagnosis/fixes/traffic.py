"""Fixes that change when and where the calls are sent."""

from collections.abc import Iterator

from msgspec.structs import replace

from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls
from cachemeter.diagnosis.fixes.fix import Fix


def for_a_burst(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Fix]:
    detail = "Let the first call of a burst begin its reply before sending the rest"
    yield Fix("stagger", finding.cause, detail, lambda _, lookup: replace(lookup, ready=lookup.at))


def for_other_caches(finding: CacheFinding, examination: ExaminedCalls) -> Iterator[Fix]:
    """Another model is a choice with other costs, so it is not priced."""
    scopes = {each.call.rates.model: each.lookup.scope for each in examination.observations}
    if len({each.lookup.scope for each in examination.observations if each.own}) > len(scopes):
        detail = "Keep the calls that share a prefix on one account, region and upstream host"
        yield Fix("one_cache", finding.cause, detail, lambda _, each: replace(each, scope=scopes[each.rates.model]))
