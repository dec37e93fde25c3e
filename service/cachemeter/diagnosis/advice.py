"""Causes and fixes in plain words."""

from collections.abc import Sequence

from cachemeter.diagnosis.causes import Why
from cachemeter.diagnosis.report import Cause, CauseName, Change, Evidence, WhatIf
from cachemeter.economics.plan import break_even
from cachemeter.words import counted, dollars, percent

MINOR = 0.05  # a smaller share of the missed tokens is not worth a summary

# Each follows "N% of the missed tokens".
_FINDINGS: dict[CauseName, str] = {
    "first_use": "were new, and were asked for again or still may be: the normal price of caching",
    "single_use": "went into cache entries that nothing asked for again",
    "prefix_changed": "follow a change in the prompt",
    "expired": "were written again because their entry had outlived its lifetime",
    "concurrent": "were sent while a call with the same prefix had not yet begun its reply",
    "other_cache": "were already cached, but under another model or region",
    "unknown": "have no cause that these calls can show",
}
_WOULD_TELL: dict[Evidence, str] = {
    "prefix": "Calls that carry both `prefix` and `timestamp` would tell.",
    "session": "Send `prefix`, or at least `session`, with each call to tell.",
    "timestamp": "Send `timestamp` with each call to tell expiry from concurrency.",
    "bytes": "A block changed; send `bytes` with each block of `prefix` to tell how much lay behind it.",
    "region": (
        "The same prefix should have been live. Send `region` to tell if it was cached elsewhere; otherwise"
        " it was evicted or too short to cache, or a setting outside `prefix` changed."
    ),
}
_CURES: dict[CauseName, Change] = {"prefix_changed": "reorder", "expired": "ttl", "concurrent": "stagger"}


def explanation(why: Why, share: float, needs: Evidence | None, stable_tokens: int, write: float, read: float) -> str:
    """`stable_tokens` lie behind a changed block in a typical call; `write` and `read` are multipliers."""
    finding = _FINDINGS[why.cause]
    if why.block:
        finding = f"follow a change in {why.block}, which sits in front of about {stable_tokens:,} stable tokens"
    advice = ""
    if needs:
        advice = _WOULD_TELL[needs]
    elif why.cause == "other_cache":
        advice = "Keep the calls that share a prefix on one model and region."
    elif why.cause == "single_use" and write > 1 and (requests := break_even(write, read).break_even_requests):
        advice = f"Ask a prefix's questions together: an entry pays from {requests:.2f} requests."
    return f"{percent(share)} of the missed tokens {finding}. {advice}".strip()


def summary(causes: Sequence[Cause], what_if: Sequence[WhatIf], shortest_lifetime: int, calls: int) -> str:
    """The largest cause that someone can act on, and the change that gains most."""
    these = f"the {counted(calls, 'call')} examined"  # an alert has no window beside it to say which
    fixes = [change for change in what_if if change.gain > 0]
    # Some tokens are always used once; that is a fault only where a change would gain by it.
    harmless = ("first_use",) if fixes else ("first_use", "single_use")
    faults = [cause for cause in causes if cause.cause not in harmless and cause.share >= MINOR]
    if not faults:
        return worth(fixes[0], these) if fixes else ""
    # A known cause is more use than a somewhat larger unknown one.
    fault = max(faults, key=lambda cause: cause.share / (3 if cause.cause == "unknown" else 1))
    cures = [fix for fix in fixes if fix.change == _CURES.get(fault.cause) and 2 * fix.gain > fixes[0].gain]
    cures = [cure for cure in cures if cure.ttl_seconds is None or cure.ttl_seconds > shortest_lifetime]
    return " ".join([fault.explanation, *(worth(fix, these) for fix in (cures or fixes)[:1])])


def worth(change: WhatIf, calls: str = "these calls") -> str:
    amount = f"{abs(change.gain):,.0f} tokens" if change.gain_usd is None else dollars(abs(change.gain))
    return f"{change.detail}: {calls} would have cost {amount} {'less' if change.gain >= 0 else 'more'}."
