"""An alert as a person reads it."""

from cachemeter.alerts.alert import Alert
from cachemeter.times import format_duration, format_time
from cachemeter.words import dollars


def describe(alert: Alert) -> str:
    if alert.ends_at is None:
        muted = f"This is {alert.muted_because}." if alert.muted_because else ""
        return " ".join(part for part in (alert.summary, _new_in(alert.advice, alert), muted) if part)
    if not alert.resolution:
        return alert.summary  # it was stored with its resolution as its summary
    cost = f", and cost {dollars(alert.cost_usd)}" if alert.cost_usd else ""
    return (
        f"{alert.name} on {alert.route} is resolved: {alert.resolution}. "
        f"It fired at {format_time(alert.starts_at)}, lasted {format_duration(alert.ends_at - alert.starts_at)}{cost}. "
        f"Why it fired: {alert.first_summary or alert.summary} {_new_in(alert.first_advice or alert.advice, alert)}"
    ).strip()


def _new_in(advice: str, alert: Alert) -> str:
    """The summary has already named the release."""
    return advice.replace(f" Those calls ran release {alert.release}.", "")


def stretch_of(alert: Alert) -> tuple[str, str | None]:
    """When the fault began, and when it ended if it has."""
    end = alert.until or alert.ends_at
    return format_time(alert.since), format_time(end + 1) if end else None
