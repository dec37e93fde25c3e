"""From a route's calls to its diagnosis."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise

from cachemeter.diagnosis import advice
from cachemeter.diagnosis.doubts import MATERIAL, Doubt, doubts
from cachemeter.diagnosis.findings import CacheFinding, ExaminedCalls, examine
from cachemeter.diagnosis.observations import UnpackedCall
from cachemeter.diagnosis.report import Cause, Diagnosis, FirstToken, Times, WhatIf
from cachemeter.diagnosis.what_if import what_ifs
from cachemeter.economics.figures import Figures, figures
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import usage_of
from cachemeter.usage.packing import unpack
from cachemeter.words import counted, percent

MAX_CALLS = 21_000
WORTH_A_HEADLINE = 0.01  # of what the calls cost
LONG_RUN = 30  # calls without a fault, before it is said to have ended or not yet begun

_OF_THE_PROMPT = "prefix_changed", "setting_changed", "unmarked", "too_short", "beyond_lookback", "marker_ignored"


def weight(call: PricedCall) -> float:
    """The work that a call takes, as a number of calls without a fingerprint. It counts against `MAX_CALLS`."""
    return 3 + len(call.prefix) / 400 if call.prefix else 1


def diagnose(
    calls: Sequence[PricedCall],
    now: float | None,
    *,
    window_requests: int | None = None,
    context: Sequence[PricedCall] = (),
    sharing: Mapping[str, Sequence[PricedCall]] | None = None,
    check_deadline: Callable[[], None] = lambda: None,
) -> Diagnosis:
    """Explain one route's calls.

    `now` is None for finished history. `context` holds the route's calls just before, as evidence only, and `sharing`
    the calls of the routes that share its entries. `window_requests` is how many calls the window holds, if `calls`
    are only its latest. `check_deadline` is called between the passes, and may raise to stop them.
    """
    sharing = sharing or {}
    examined = examine(_records(calls, context, sharing.values()), now, check_deadline)
    actual = figures(usage_of(calls))
    what_if = what_ifs(examined, actual, now, check_deadline)
    doubted = list(doubts(calls, examined, actual))
    positions = {id(call): position for position, call in enumerate(sorted(calls, key=lambda call: call.at))}
    causes = _causes(examined, what_if, actual, positions)
    material = [each for each, cause in zip(examined.findings, causes, strict=True) if cause.share >= MATERIAL]
    faults = [cause for each, cause in zip(examined.findings, causes, strict=True) if _is_a_fault(each, actual)]
    least = WORTH_A_HEADLINE * actual.effective_tokens
    best = next((change for change in what_if[:1] if change.gain_tokens > least), None)
    window_requests = max(window_requests or 0, len(calls))
    these = f"the {counted(len(calls), 'call')} examined"  # an alert has no window beside it to say which
    if sharing:
        these += f", with those of {advice.listed(sorted(sharing))},"
    return Diagnosis(
        summary=_summary(best, causes, faults, doubted, these),
        causes=causes,
        what_if=what_if,
        net_saving_usd=actual.net_saving_usd,
        missed_tokens=sum(cause.missed_tokens for cause in causes),
        requests=len(calls),
        window_requests=window_requests,
        truncated=window_requests > len(calls),
        first_token=_first_token(calls),
        releases=[],
        input_cost_usd=actual.input_cost_usd,
        needs=list(dict.fromkeys(doubt.needs for doubt in doubted)),
        shared_with=sorted(sharing),
        steady_requests=min((_last_change(each, positions)[0] for each in material), default=len(calls)),
    )


def _records(
    calls: Sequence[PricedCall], context: Sequence[PricedCall], others: Iterable[Sequence[PricedCall]]
) -> list[UnpackedCall]:
    unpacked = cache(unpack)
    start = min((call.at for call in calls), default=0)

    def record(call: PricedCall, own: bool, in_window: bool) -> UnpackedCall:
        return UnpackedCall(call, unpacked(call.prefix) if call.prefix else None, own, in_window)

    records = [record(call, True, False) for call in context] + [record(call, True, True) for call in calls]
    records += [record(call, False, call.at >= start) for route in others for call in route]
    # Within one tick of the clock, a write comes before its reads, and a turn before the next.
    return sorted(records, key=lambda each: (each.call.at, each.call.read, each.call.prompt))


def _causes(examined: ExaminedCalls, what_if: list[WhatIf], actual: Figures, positions: dict[int, int]) -> list[Cause]:
    total, causes = sum(finding.tokens for finding in examined.findings), []
    with_a_fix = {change.cause for change in what_if if change.change != "off"}
    for each in examined.findings:
        example, share = each.misses[-1].observed, each.tokens / total
        words = f"{percent(share)} of the missed tokens {advice.predicate(each, example)}."
        if each.cause != "first_use" and (release := examined.release_of(each)):
            words += f" Those calls ran release {release}."
        since, has_ended = _last_change(each, positions)
        if has_ended:
            words += f" None of the latest {since:,} calls has it."
        if each.needs or (each.cause not in with_a_fix and _is_a_fault(each, actual)):
            words += f" {advice.remark(each, example)}"
        details = each.needs, each.how, each.lines
        causes.append(Cause(each.cause, each.block, each.requests, each.tokens, share, words.strip(), *details))
    return causes


def _last_change(finding: CacheFinding, positions: dict[int, int]) -> tuple[int, bool]:
    """How many of the latest calls have come since a fault of the prompt began or ended, and whether it ended.

    A run of calls without it must be far longer than any between two that have it, as those of a nightly job are.
    """
    at = sorted({positions[id(miss.observed.call)] for miss in finding.misses})
    long_run = max(LONG_RUN, 3 * max((later - earlier for earlier, later in pairwise(at)), default=0))
    if finding.cause not in _OF_THE_PROMPT:
        return len(positions), False
    if (since := len(positions) - 1 - at[-1]) >= long_run:
        return since, True
    return len(positions) - (at[0] if at[0] >= long_run else 0), False


def _summary(best: WhatIf | None, causes: list[Cause], faults: list[Cause], doubted: list[Doubt], these: str) -> str:
    """The change that gains most, after its cause; or else the largest fault; and what the calls cannot show."""
    if best:
        cured = [cause.explanation for cause in causes if cause.cause == best.cause]
        sentences = [*cured[:1], advice.worth(best, these)]
    else:
        # Where the calls cannot show whether writes are wasted, it is not said that they are.
        sentences = [c.explanation for c in faults[:1] if c.cause != "single_use" or not doubted]
    for doubt in doubted[:1]:
        words = doubt.words or next(cause.explanation for cause in causes if cause.needs == doubt.needs)
        if best and best.change == "off":  # what is not known may be worth more
            sentences = [words, f"Until then, the best change is to {sentences[-1][0].lower()}{sentences[-1][1:]}"]
        elif doubt.needs != "calls" or not best:
            sentences.append(words)
    return " ".join(dict.fromkeys(sentences))


def _is_a_fault(finding: CacheFinding, actual: Figures) -> bool:
    """Some tokens are always used only once. That is a fault where a call pays a premium to write little else."""
    if finding.cause == "single_use":
        writes = [miss for miss in finding.misses if miss.observed.call.write > miss.observed.call.read]
        wasted = sum(miss.tokens * (miss.observed.call.rates.write_for(miss.observed.lifetime) - 1) for miss in writes)
        return wasted > MATERIAL / 2 * actual.effective_tokens
    # A missing marker, or an edit of the messages, has a priced fix. Unless that gains, the tokens repeat by chance.
    harmless = finding.cause in ("first_use", "unmarked") or finding.in_messages
    return not harmless and finding.tokens >= MATERIAL * actual.effective_tokens


def _first_token(calls: Sequence[PricedCall]) -> FirstToken:
    waits = sorted((c.ttft_ms, c.read >= c.missed) for c in calls if c.ttft_ms is not None and c.offered)
    return FirstToken(_times([ms for ms, hit in waits if hit]), _times([ms for ms, hit in waits if not hit]))


def _times(ms: list[int]) -> Times | None:
    return Times(len(ms), ms[len(ms) // 2], ms[len(ms) * 95 // 100]) if ms else None
