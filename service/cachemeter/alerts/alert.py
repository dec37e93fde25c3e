"""What the state machine keeps and emits. Alerts and notices are stored as JSON, so new fields need defaults."""

from typing import Literal

from msgspec import Struct

from cachemeter.config import Severity

State = Literal["firing", "silenced", "waived", "resolved"]


class Baseline(Struct, frozen=True):
    """How some calls of a route usually fare."""

    hit_rate: float  # the mean of each call's own token hit rate, which is what the test compares
    read_share: float  # of all their tokens, which is what the dollars follow
    write_share: float
    pace: float  # the route's calls a second, or those of one release where several run side by side
    lifetime: float  # of a cache entry, in seconds


class Group(Struct, frozen=True):
    """The calls of a route that are tested together: all of them, those of one release, or the large ones."""

    release: str | None = None
    min_prompt_tokens: int = 0


class Recovery(Struct, frozen=True):
    """The evidence that a fall is over."""

    total: float = 0
    since: float = 0  # when it last rose from 0
    peak: float = 0  # the highest that it has been
    best_lull: float = 0  # the highest that it has been and then fallen back to 0


class Fall(Struct):
    """What an open `CacheRegression` is followed against."""

    group: Group
    baseline: Baseline  # from before the fall
    share_of_calls: float  # the group's, among the route's
    last_call_at: float  # the latest call that has been read
    requests: int = 0  # the route's, from the start of the fault until then
    hit_rate: float = 0  # that a recovery must rule out
    doubt: float = 0  # the evidence of a recovery that a lull could give, before any has been seen
    recovery: Recovery = Recovery()


class Recipient(Struct):
    """A channel that has been notified of an alert, and so must be notified of its end."""

    channel: str
    severity: Severity  # the latest that it was sent
    destination: str = ""  # a hash of the channel's address; empty if that is not known
    escalated: bool = False  # it was sent the alert as a warning, and then as critical


class Alert(Struct):
    """One incident of one rule on one route."""

    name: str
    route: str
    severity: Severity
    state: State
    starts_at: float
    ends_at: float | None = None
    # The stretch of the fault, on the calls' own clock.
    since: float = 0
    until: float | None = None

    summary: str = ""
    first_summary: str = ""  # why it fired
    advice: str = ""  # the likely cause and its fix
    first_advice: str = ""
    advised_at: float = 0
    muted_because: str = ""  # while it is silenced or waived
    resolution: str = ""  # why it ended

    usd_per_day: float | None = None
    cost_usd: float | None = None  # so far
    hit_rate: float | None = None
    threshold: float | None = None
    release: str | None = None
    fall: Fall | None = None

    # Receivers know an alert by its labels, so these stay as they were when the first was notified.
    labels: dict[str, str] = {}  # the instance's and the route's
    instance: dict[str, str] = {}  # the instance's alone, which are part of its identity
    former_route: str | None = None  # the route's name then, if it has since become an alias
    recipients: list[Recipient] = []

    @property
    def identity(self) -> dict[str, str]:
        return {**self.instance, "alertname": self.name, "route": self.former_route or self.route}

    @property
    def all_labels(self) -> dict[str, str]:
        return {**self.labels, **self.identity, "severity": self.severity}


class Notice(Struct):
    """What one channel is to be sent."""

    channel: str
    alert: Alert
    destination: str = ""  # only a replica that has this address for the channel sends it; if empty, any does
    escalates: bool = False  # the channel knows the alert as a warning
    made_at: float = 0


class Silence(Struct):
    """A time for which a route's alerts are sent to no one."""

    route: str
    starts_at: float
    ends_at: float
    reason: str
