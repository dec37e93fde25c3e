"""The tables. The route is in the key of each large one, so that Citus could shard by it."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
)

from cachemeter.economics.totals import Totals
from cachemeter.times import BUCKET, DAY, HOUR

GRAINS = (BUCKET, HOUR, DAY)
COUNTS = Totals.__struct_fields__

metadata = MetaData()


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


# Routes and models. One that was seen within `keep_calls` holds a place under `max_routes` or `max_models`.
names = Table(
    "names",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    *_required(Text, "kind", "name"),
    *_required(Double, "first_seen", "last_seen"),
    UniqueConstraint("kind", "name", name="names_by_name"),
)

tariffs = Table(
    "tariffs",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    *_required(Text, "model", "provider", "tier", "geo"),
    *_required(BigInteger, "ttl", "context", "dated"),
)

# From `tariff` on, the columns are those of `PricedCall`.
calls = Table(
    "calls",
    metadata,
    *_required(Integer, "route"),
    *_required(BigInteger, "key"),
    *_required(Integer, "tariff"),
    *_required(Double, "at"),
    *_required(BigInteger, "uncached", "write", "write_1h", "write_12h", "read"),
    *_required(Boolean, "timed"),
    Column("session", BigInteger),
    Column("release", Text),
    Column("region", Text),
    Column("ttft_ms", Integer),
    Column("prefix", Text),
    Column("miss_reason", Text),
    PrimaryKeyConstraint("route", "at", "key"),
    Index("calls_by_key", "route", "key", unique=True),
    sqlite_with_rowid=False,
)

# The calls of each `grain` seconds from `start`, added up in the transaction that stores them.
totals = Table(
    "totals",
    metadata,
    *_required(Integer, "grain"),
    *_required(BigInteger, "start"),
    *_required(Integer, "route", "tariff"),
    *_required(Double, "oldest", "newest"),
    *_required(BigInteger, *COUNTS),
    PrimaryKeyConstraint("grain", "start", "route", "tariff"),
    sqlite_with_rowid=False,
)

alerts = Table(
    "alerts",
    metadata,
    *_required(Text, "route", "name"),
    *_required(BigInteger, "starts_ms"),
    Column("ends_at", Double),
    *_required(Text, "alert"),  # an `Alert`, as JSON
    PrimaryKeyConstraint("route", "name", "starts_ms"),
)

rebaselines = Table(
    "rebaselines",
    metadata,
    *_required(Text, "route"),
    *_required(Double, "at"),
    *_required(Text, "reason"),
    PrimaryKeyConstraint("route", "at"),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Integer, primary_key=True),
    *_required(Text, "channel", "route", "name", "notice", "state"),
    *_required(Integer, "attempts"),
    *_required(Double, "due_at"),
    Column("answer", Text),
    Index("deliveries_in_order", "state", "channel", "route", "name", "id"),
)

# One row, which the replicas share.
state = Table(
    "state",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    *_required(Double, "pruned_before", "probed_at", "claimed_at"),
    *_required(BigInteger, "revision"),  # rises with each change to the alerts
    *_required(Text, "watch"),  # a `Watch`, as JSON
)
