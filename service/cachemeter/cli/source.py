"""What a command can ask, whether its answers come from files or from a running service."""

from dataclasses import dataclass, field
from typing import Protocol

from cachemeter.diagnosis import Diagnosis
from cachemeter.reports.labels import LabelFilter
from cachemeter.reports.routes import RouteTable, as_json
from cachemeter.reports.savings import Savings
from cachemeter.reports.window import Window
from cachemeter.usage.paths import Json


@dataclass
class RouteReport:
    table: RouteTable
    by: str
    window: Window
    notes: list[str] = field(default_factory=list)
    of_totals: bool = False  # the rows come from a provider's totals, and not from single calls
    counts_calls: bool = True  # totals may not say how many calls they add up
    regressions: dict[str, str] = field(default_factory=dict)  # when each open one began, by route, worst first

    def as_json(self) -> Json:
        """As `GET /v1/routes` gives it. A figure that totals cannot give is null."""
        document = as_json(self.table, self.by)
        unknown = ["cached_requests", "request_hit_rate"] if self.of_totals else []
        unknown += [] if self.counts_calls else ["requests", "unpriced_requests"]
        for row in (*document["routes"], document["total"]):
            row.update(dict.fromkeys(unknown))
        return document


class Source(Protocol):
    """The calls of one window. It may be asked only once, since a pipe can be read only once."""

    arguments: str  # what a further command needs, to ask the same source

    @property
    def refused(self) -> int:
        """The rows that the answer leaves out, since they could not be read."""

    def routes(self, by: str | None, labels: LabelFilter) -> RouteReport: ...

    def diagnosis(self, route: str) -> Diagnosis: ...

    def savings(self, labels: LabelFilter) -> Savings: ...
