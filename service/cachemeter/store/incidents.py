"""The alerts' state. A change and the notices that it causes commit together."""

import msgspec
from sqlalchemy import delete, select, update

from cachemeter.alerts.alert import Alert, Watch
from cachemeter.alerts.machine import Outcome, resolve
from cachemeter.store import outbox
from cachemeter.store.database import Database, Transaction, as_json
from cachemeter.store.schema import alerts, rebaselines, state
from cachemeter.times import MINUTE

_decode = msgspec.json.Decoder(Alert).decode


def load(transaction: Transaction, ended_after: float | None = None, route: str | None = None) -> list[Alert]:
    """The open alerts, and those that ended after the given time."""
    wanted = alerts.c.ends_at.is_(None)
    query = select(alerts.c.alert).where(wanted if ended_after is None else wanted | (alerts.c.ends_at > ended_after))
    rows = transaction.rows(query if route is None else query.where(alerts.c.route == route))
    return [_decode(alert) for (alert,) in rows]


def load_watch(transaction: Transaction) -> tuple[Watch, int]:
    watch, revision = transaction.execute(select(state.c.watch, state.c.revision)).one()
    return msgspec.json.decode(watch, type=Watch), revision


def claim_turn(database: Database, now: float, every: float) -> float:
    """Whichever replica comes first evaluates. Returns 0 to it, and to the others how long until the next turn."""
    with database.write() as transaction:
        since = now - (transaction.scalar(select(state.c.claimed_at)) or 0)
        if abs(since) < every * 0.95:
            return min(every - since, every)
        transaction.execute(update(state).values(claimed_at=now))
        return 0


def save(database: Database, outcome: Outcome, revision: int, now: float) -> bool:
    """Refuses an outcome that was worked out from alerts that have since changed."""
    with database.write() as transaction:
        current = update(state).where(state.c.revision == revision).values(watch=as_json(outcome.watch))
        if fresh := transaction.execute(current).rowcount > 0:
            _record(transaction, outcome, now)
        return fresh


def rebaseline(database: Database, route: str, reason: str, now: float) -> list[Alert]:
    with database.write() as transaction:
        transaction.replace(rebaselines, [(route, now, reason)])
        judged = [alert for alert in load(transaction, route=route) if alert.name != "RouteSilent"]
        return _resolve(transaction, judged, f"it was rebaselined ({reason})", now)


def load_rebaselines(transaction: Transaction, route: str) -> list[tuple[float, str]]:
    query = select(rebaselines.c.at, rebaselines.c.reason).where(rebaselines.c.route == route)
    return sorted((at, reason) for at, reason in transaction.rows(query))


def forget(database: Database, route: str, start: float, end: float, now: float) -> None:
    """Drop the alerts that began with deleted calls. Whoever was paged still hears that they ended."""
    end += 15 * MINUTE  # an alert lags its cause
    with database.write() as transaction:
        caused = [alert for alert in load(transaction, route=route) if start <= alert.starts_at < end]
        _resolve(transaction, caused, "its calls were deleted", now)
        began = alerts.c.starts_ms.between(int(start * 1000), int(end * 1000))
        transaction.execute(delete(alerts).where(alerts.c.route == route, began))


def _resolve(transaction: Transaction, ended: list[Alert], why: str, now: float) -> list[Alert]:
    outcome = Outcome(Watch())
    for alert in ended:
        resolve(alert, why, now, outcome)
    _record(transaction, outcome, now)
    return outcome.changed


def _record(transaction: Transaction, outcome: Outcome, now: float) -> None:
    rows = [(a.route, a.name, int(a.starts_at * 1000), a.ends_at, as_json(a)) for a in outcome.changed]
    transaction.replace(alerts, rows)
    outbox.add(transaction, outcome.notices, now)
    transaction.execute(update(state).values(revision=state.c.revision + 1))
