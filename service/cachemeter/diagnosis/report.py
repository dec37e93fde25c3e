"""What a diagnosis says."""

from typing import Literal

from msgspec import Struct

from cachemeter.economics.figures import Figures

CauseName = Literal[
    "first_use",
    "single_use",
    "prefix_changed",
    "setting_changed",
    "unmarked",
    "too_short",
    "beyond_lookback",
    "marker_ignored",
    "expired",
    "concurrent",
    "other_cache",
    "unknown",
]
How = Literal["edited", "reordered", "removed", "inserted"]
Change = Literal[
    "off",
    "ttl",
    "stagger",
    "reorder",
    "move_breakpoint",
    "keep_order",
    "hold_setting",
    "hold_block",
    "add_marker",
    "pass_markers",
    "lengthen",
    "trim_in_steps",
    "keep_warm",
    "one_cache",
]
Evidence = Literal["request", "prefix", "session", "timestamp", "bytes", "region", "writes", "calls", "cache_ttl"]


class Cause(Struct):
    """A call counts in the `requests` of each cause that some of its tokens have."""

    cause: CauseName
    block: str | None
    requests: int
    missed_tokens: int
    share: float
    explanation: str
    needs: Evidence | None = None  # the field that would tell more
    how: How | None = None  # for `prefix_changed`
    lines: tuple[int, int] | None = None  # the first and last line of the block's text that may hold the change


class WhatIf(Struct):
    """The net saving that the calls would have had with one change, and its gain over the actual one."""

    change: Change
    detail: str
    net_saving_usd: float | None
    net_saving_tokens: float
    gain_usd: float | None
    gain_tokens: float
    ttl_seconds: int | None = None  # for `ttl`
    cause: CauseName | None = None  # the cause that it cures
    requests: int = 0  # the route's calls that the gain is for: those since the fault began
    at_most: bool = False  # it assumes that a best-effort cache always serves, for want of evidence

    @property
    def gain(self) -> float:
        return self.gain_tokens if self.gain_usd is None else self.gain_usd


class Times(Struct):
    requests: int
    median_ms: int
    p95_ms: int


class FirstToken(Struct):
    """A hit read at least as many tokens as it missed. Null where no such call has `ttft_ms`."""

    hits: Times | None
    misses: Times | None


class Release(Struct):
    release: str | None
    first_seen: str
    last_seen: str
    figures: Figures
    previous: str | None = None  # the release before it
    saved_usd: float | None = None  # against what its calls would have cost at the cost ratio of the release before


class Diagnosis(Struct):
    """Covers the latest `requests` of the window's calls: fewer than all of them if `truncated`."""

    summary: str
    causes: list[Cause]
    what_if: list[WhatIf]
    net_saving_usd: float | None
    missed_tokens: int
    requests: int
    window_requests: int
    truncated: bool
    first_token: FirstToken
    releases: list[Release]  # the latest first; empty if no call names one
    input_cost_usd: float | None = None
    needs: list[Evidence] = []  # what to send, where the calls cannot show whether anything is wrong
    shared_with: list[str] = []  # the routes that read this one's entries, or whose entries it reads
