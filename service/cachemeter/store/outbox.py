"""Notices on their way to a channel. One is marked delivered only afterwards, so a crash loses none."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from sqlalchemy import Select, exists, func, select, update

from cachemeter.alerts.alert import Notice
from cachemeter.store.database import Database, Transaction, as_json
from cachemeter.store.schema import deliveries

DeliveryState = Literal["pending", "delivered", "refused"]

_PENDING = deliveries.c.state == "pending"


class Delivery(msgspec.Struct):
    id: int
    notice: Notice
    state: DeliveryState
    attempts: int
    due_at: float  # of the next attempt; once it is settled, when that was
    answer: str | None


def add(transaction: Transaction, notices: Sequence[Notice], now: float) -> None:
    if notices:
        first = (transaction.scalar(select(func.max(deliveries.c.id))) or 0) + 1
        rows = [
            (number, n.channel, n.alert.route, n.alert.name, as_json(replace(n, made_at=now)), "pending", 0, now, None)
            for number, n in enumerate(notices, first)
        ]
        transaction.insert(deliveries, rows)


def claim(database: Database, channel: str, now: float, lease: float) -> Delivery | None:
    """The next one that is due and has no earlier one of its alert waiting. Other replicas then pass it over."""
    earlier = deliveries.alias()
    waiting = exists().where(
        earlier.c.id < deliveries.c.id,
        *(earlier.c[name] == deliveries.c[name] for name in ("state", "channel", "route", "name")),
    )
    due = _select().where(_PENDING, deliveries.c.channel == channel, deliveries.c.due_at <= now, ~waiting).limit(1)
    with database.read() as transaction:  # idle channels do not queue for the write lock
        found = _load(transaction, due)
    for delivery in found:
        with database.write() as transaction:
            unclaimed = _PENDING, deliveries.c.id == delivery.id, deliveries.c.due_at <= now
            if transaction.execute(update(deliveries).where(*unclaimed).values(due_at=now + lease)).rowcount:
                return delivery
    return None


def save(database: Database, delivery: Delivery) -> None:
    changes = {name: getattr(delivery, name) for name in ("state", "attempts", "due_at", "answer")}
    with database.write() as transaction:
        transaction.execute(update(deliveries).where(_PENDING, deliveries.c.id == delivery.id).values(changes))


def troubled(transaction: Transaction, limit: int) -> list[Delivery]:
    """The latest that were refused for good or are being retried."""
    query = _select().where(deliveries.c.state.in_(["pending", "refused"]), deliveries.c.attempts > 0)
    return sorted(_load(transaction, query.order_by(deliveries.c.id.desc()).limit(limit)), key=lambda d: -d.id)


def count_pending(transaction: Transaction) -> dict[str, int]:
    query = select(deliveries.c.channel, func.count()).where(_PENDING).group_by(deliveries.c.channel)
    return dict(transaction.rows(query))


def _select() -> Select[*tuple[Any, ...]]:
    return select(*deliveries.c[Delivery.__struct_fields__])


def _load(transaction: Transaction, query: Select[*tuple[Any, ...]]) -> list[Delivery]:
    rows = transaction.rows(query)
    return [Delivery(number, msgspec.json.decode(notice, type=Notice), *rest) for number, notice, *rest in rows]
