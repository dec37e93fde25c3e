"""Alerts, as the API lists them."""

from msgspec import Struct

from cachemeter.alerts.alert import Alert, State
from cachemeter.config import Severity
from cachemeter.times import format_time


class AlertReport(Struct):
    alertname: str
    route: str
    severity: Severity
    state: State
    starts_at: str
    ends_at: str | None
    summary: str
    labels: dict[str, str]


def alerts(found: list[Alert]) -> list[AlertReport]:
    """Firing first, then waived, then resolved; within each, critical first, then the latest."""
    order = ("firing", "waived", "resolved")
    return [
        AlertReport(
            a.name,
            a.route,
            a.severity,
            a.state,
            format_time(a.starts_at),
            format_time(a.ends_at) if a.ends_at else None,
            a.message,
            a.labels,
        )
        for a in sorted(found, key=lambda a: (order.index(a.state), a.severity, -a.starts_at, a.route, a.name))
    ]
