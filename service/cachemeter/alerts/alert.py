"""What the state machine keeps and emits. All three are stored as JSON, so new fields need defaults."""

from typing import Literal

from msgspec import Struct

from cachemeter.config import Severity

State = Literal["firing", "waived", "resolved"]


class Alert(Struct):
    """One incident of one rule on one route."""

    name: str
    route: str
    severity: Severity
    state: State
    starts_at: float
    ends_at: float | None = None
    summary: str = ""
    advice: str = ""  # the likely cause and its fix
    facts: dict[str, str] = {}
    # Receivers know an alert by its labels, so these stay as they were when anyone was first told.
    labels: dict[str, str] = {}  # the instance's and the route's
    instance: dict[str, str] = {}  # the instance's alone, which are part of its identity
    baseline: float | None = None  # a regression's cost ratio from before the fall
    told: list[str] = []  # the channels that heard it fire, and so must hear it end

    @property
    def message(self) -> str:
        return f"{self.summary} {self.advice}".strip()

    @property
    def all_labels(self) -> dict[str, str]:
        return {**self.labels, "alertname": self.name, "route": self.route, "severity": self.severity}


class Notice(Struct):
    """What one channel is to be told."""

    channel: str
    alert: Alert
    rose: bool = False  # the channel knows it as a warning
    made_at: float = 0


class Watch(Struct):
    """What one evaluation leaves for the next."""

    evaluated_at: float = 0
    pending: list[tuple[str, str]] = []  # the alerts, by name and route, that would have fired or risen last time
    outages: list[tuple[float, float]] = []  # when nothing could be stored
    expected_since: dict[str, float] = {}  # for routes with a `max_silence`
