"""Causes and fixes in plain words."""

from collections.abc import Sequence

from cachemeter.cache.reading import Span
from cachemeter.diagnosis.findings import CacheFinding
from cachemeter.diagnosis.observations import ObservedCall
from cachemeter.diagnosis.report import CauseName, Evidence, How, WhatIf
from cachemeter.economics.rates import break_even_hit_rate
from cachemeter.words import dollars

_PREDICATES: dict[CauseName, str] = {
    "first_use": "were new, and were asked for again or still may be: the normal price of caching",
    "single_use": "went into cache entries that nothing asked for again",
    "prefix_changed": "follow a change in the prompt",
    "setting_changed": "follow a change of a setting",
    "unmarked": "repeat in time to be read, but have no cache marker behind them",
    "too_short": "repeat, but make a prefix shorter than the {minimum:,} tokens that the model needs to cache it",
    "beyond_lookback": "were in a live entry, which ended more than {lookback} blocks before the call's marker",
    "marker_ignored": "were marked, but the provider neither wrote nor read them, so the marker may not reach it",
    "expired": "were sent again after their entry had outlived its lifetime",
    "concurrent": "were sent while a call with the same prefix had not yet begun its reply",
    "other_cache": "were already cached, but under another model, region, account or upstream host",
    "unknown": "have no cause that these calls can show",
}
_CHANGES: dict[How | None, str] = {
    "reordered": "a new order of {}",
    "inserted": "an insertion at {}",
    "removed": "a removal at {}",
}
WOULD_TELL: dict[Evidence, str] = {
    "request": "Send `request` with each call to tell.",
    "prefix": "Send `request`, or a client's `prefix`, with each call to tell.",
    "session": "Send `request`, or at least `session`, with each call to tell.",
    "timestamp": "Send `timestamp` with each call to tell expiry from concurrency.",
    "bytes": "A block changed; send `bytes` with each block of `prefix` to tell how much lay behind it.",
    "region": (
        "The same prefix should have been live. Send `region` and `account` to tell if it was cached elsewhere;"
        " otherwise the provider evicted it."
    ),
    "writes": "Their source does not show cache writes; send the provider's own usage to tell.",
    "cache_ttl": (
        "Entries were read after the shortest lifetime, and their source does not say how long they last."
        " Send `cache_ttl`, or set it for the route, to tell what they cost and when they expire."
    ),
    "calls": "These are too few calls to tell whether the prompt repeats.",
}


def predicate(finding: CacheFinding, example: ObservedCall) -> str:
    """What is true of the finding's tokens. It follows a subject such as "40% of the missed tokens"."""
    rules, block = example.call.rates.cache, finding.block
    behind = f"about {rounded(finding.tokens / finding.requests):,} stable tokens"
    if finding.cause == "setting_changed" and block:
        return f"follow a change of the setting {block}, which loses {behind}"
    if finding.cause == "prefix_changed" and block:
        if finding.in_history:
            place = f" at {block}" if "[" in block else ""
            return f"follow a change in earlier turns of the conversation ({finding.how}{place}), which loses {behind}"
        if block == "tools" and finding.how in ("inserted", "removed"):
            return f"follow a change in which tools are sent, which loses {behind}"
        if finding.lines:
            change = "a new order of" if finding.how == "reordered" else "a change in"
            return f"follow {change} {_lines_of(block, finding.lines, finding.along)}, which loses {behind}"
        return f"follow {_CHANGES.get(finding.how, 'a change in {}').format(block)}, which sits in front of {behind}"
    if finding.cause == "unmarked" and block:
        return f"{_PREDICATES['unmarked']} (they end {'at' if '[' in block else 'among the'} {block})"
    if finding.cause == "unknown" and finding.needs is None:
        return "were missed though nothing had changed: this provider's cache is best effort"
    return _PREDICATES[finding.cause].format(minimum=rules.min_tokens, lookback=rules.lookback)


def of_readers(finding: CacheFinding) -> str:
    """A sentence on an edit that keeps other routes from reading this one's entries."""
    why_not_read = predicate(finding, finding.misses[-1].observed)
    return f"Another route repeats what this one has cached, but there those tokens {why_not_read}."


def remark(finding: CacheFinding, example: ObservedCall) -> str:
    """What to do about a finding for which no change is priced."""
    if finding.needs == "prefix" and not example.call.timed:
        return f"{WOULD_TELL['prefix']} {WOULD_TELL['timestamp']}"
    if finding.needs:
        return WOULD_TELL[finding.needs]
    if finding.cause == "other_cache":
        return "Keep the calls that share a prefix on one of each."
    rates = example.call.rates
    hit_rate = break_even_hit_rate(example.write_price - 1, 1 - rates.read)
    if finding.cause == "single_use" and hit_rate and hit_rate < 1:
        return (
            "Leave the marker off a prompt that is sent only once, or ask a prefix's questions together:"
            f" an entry pays from {1 / (1 - hit_rate):.2f} requests."
        )
    return ""


def worth(change: WhatIf, calls: str) -> str:
    amount = f"{abs(change.gain):,.0f} tokens" if change.gain_usd is None else dollars(abs(change.gain))
    if change.gain < 0:
        return f"{change.detail}: {calls} would have cost {amount} more."
    return f"{change.detail}: {calls} would have cost {'up to ' if change.at_most else ''}{amount} less."


def place_words(block: str | None, lines: Span | None, along: Span | None) -> str:
    return f"what changes in {_lines_of(block, lines, along)}" if lines else f"{block}"


def _lines_of(block: str | None, lines: Span, along: Span | None) -> str:
    words = f"{line_words(lines)} of {block}"
    return f"{words} (between about {along.first}% and {along.last}% of the way along it)" if along else words


def line_words(lines: Span) -> str:
    return f"line {lines.first}" if lines.first == lines.last else f"lines {lines.first} to {lines.last}"


def rounded(tokens: float) -> int:
    """To three digits."""
    return int(float(f"{tokens:.3g}"))


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
