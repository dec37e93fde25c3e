"""The tables of 0.1.0."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    tokens = ("uncached", "write", "write_1h", "write_12h", "read")
    op.create_table(
        "names",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        *required(sa.Text, "kind", "name"),
        *required(sa.Double, "first_seen", "last_seen"),
        sa.UniqueConstraint("kind", "name", name="names_by_name"),
    )
    op.create_table(
        "tariffs",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        *required(sa.Text, "model", "provider", "tier", "geo"),
        *required(sa.BigInteger, "ttl", "context", "dated"),
    )
    op.create_table(
        "calls",
        *required(sa.Integer, "route"),
        *required(sa.BigInteger, "key"),
        *required(sa.Integer, "tariff"),
        *required(sa.Double, "at"),
        *required(sa.BigInteger, *tokens),
        *required(sa.Boolean, "timed"),
        sa.Column("session", sa.BigInteger),
        sa.Column("release", sa.Text),
        sa.Column("region", sa.Text),
        sa.Column("ttft_ms", sa.Integer),
        sa.Column("prefix", sa.Text),
        sa.Column("miss_reason", sa.Text),
        sa.PrimaryKeyConstraint("route", "at", "key"),
        sqlite_with_rowid=False,
    )
    op.create_index("calls_by_key", "calls", ["route", "key"], unique=True)
    op.create_table(
        "totals",
        *required(sa.Integer, "grain"),
        *required(sa.BigInteger, "start"),
        *required(sa.Integer, "route", "tariff"),
        *required(sa.Double, "oldest", "newest"),
        *required(sa.BigInteger, "hits", "partials", "misses", "plain", *tokens),
        sa.PrimaryKeyConstraint("grain", "start", "route", "tariff"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "alerts",
        *required(sa.Text, "route", "name"),
        *required(sa.BigInteger, "starts_ms"),
        sa.Column("ends_at", sa.Double),
        *required(sa.Text, "alert"),
        sa.PrimaryKeyConstraint("route", "name", "starts_ms"),
    )
    op.create_table(
        "rebaselines",
        *required(sa.Text, "route"),
        *required(sa.Double, "at"),
        *required(sa.Text, "reason"),
        sa.PrimaryKeyConstraint("route", "at"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Integer, primary_key=True),
        *required(sa.Text, "channel", "route", "name", "notice", "state"),
        *required(sa.Integer, "attempts"),
        *required(sa.Double, "due_at"),
        sa.Column("answer", sa.Text),
    )
    op.create_index("deliveries_in_order", "deliveries", ["state", "channel", "route", "name", "id"])
    state = op.create_table(
        "state",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        *required(sa.Double, "pruned_before", "probed_at", "claimed_at"),
        *required(sa.BigInteger, "revision"),
        *required(sa.Text, "watch"),
    )
    op.bulk_insert(
        state, [{"id": 1, "pruned_before": 0, "probed_at": 0, "claimed_at": 0, "revision": 0, "watch": "{}"}]
    )
