"""The tables of 0.2.0. The database does the work on the large ones, so memory stays flat however many calls it has."""

import json
from base64 import b64decode
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TOKENS = ("uncached", "write", "write_1h", "write_12h", "read")
COUNTS = ("hits", "partials", "misses", "plain", *TOKENS)
DAY = 86_400
LONG_GRAIN = 16 * DAY
MAX_RELEASES = 1000  # of a route; those with the fewest calls are counted together as __other__


def required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def number() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True, autoincrement=False)


def listed(template: str, names: tuple[str, ...]) -> str:
    return ", ".join(template.format(name) for name in names)


def upgrade() -> None:
    on_postgresql = op.get_bind().dialect.name == "postgresql"
    if on_postgresql:
        op.execute(
            "CREATE FUNCTION cachemeter_require(condition boolean, state text) RETURNS void LANGUAGE plpgsql AS $$"
            " BEGIN IF condition IS NOT TRUE THEN"
            " RAISE 'cachemeter gave up a commit that came too late, or after another' USING ERRCODE = state;"
            " END IF; END $$"
        )
    keep_only_facts_in_tariffs()
    number_releases()
    rewrite_calls(on_postgresql)
    split_totals_by_release()
    add_small_tables()
    rewrite_alerts()


def keep_only_facts_in_tariffs() -> None:
    op.rename_table("tariffs", "old_tariffs")
    op.create_table(
        "tariffs",
        number(),
        *required(sa.Text, "model", "provider", "tier", "geo"),
        *required(sa.BigInteger, "ttl", "context", "time_of_day"),
        *required(sa.Text, "writes"),
    )
    op.execute(f"""
        INSERT INTO tariffs (id, model, provider, tier, geo, ttl, context, time_of_day, writes)
        SELECT id, model, provider, tier, geo, ttl, context, dated - dated / {DAY} * {DAY},
            CASE WHEN id IN (SELECT tariff FROM totals WHERE grain = {DAY} AND write > 0) THEN 'seen' ELSE '' END
        FROM old_tariffs
    """)
    op.drop_table("old_tariffs")


def number_releases() -> None:
    op.rename_table("names", "old_names")
    op.create_table(
        "names",
        number(),
        *required(sa.Text, "kind"),
        *required(sa.Integer, "scope"),
        *required(sa.Text, "name"),
        *required(sa.Double, "first_seen", "last_seen"),
        sa.UniqueConstraint("kind", "scope", "name", name="names_in_scope"),
    )
    op.execute("""
        INSERT INTO names (id, kind, scope, name, first_seen, last_seen)
        SELECT id, kind, 0, name, first_seen, last_seen FROM old_names
    """)
    op.execute(f"""
        INSERT INTO names (id, kind, scope, name, first_seen, last_seen)
        SELECT (SELECT max(id) FROM old_names) + row_number() OVER (), 'release', route, name, min(first), max(last)
        FROM (
            SELECT route, min(at) AS first, max(at) AS last,
                CASE WHEN row_number() OVER (PARTITION BY route ORDER BY count(*) DESC, max(at) DESC) <= {MAX_RELEASES}
                THEN release ELSE '__other__' END AS name
            FROM calls WHERE release IS NOT NULL GROUP BY route, release
        ) AS releases
        GROUP BY route, name
    """)
    op.drop_table("old_names")


def rewrite_calls(on_postgresql: bool) -> None:
    """A release becomes its number, and a prefix becomes bytes, of which the first is the packing's version."""
    if on_postgresql:
        packed = "decode('00', 'hex') || decode(prefix, 'base64')"
    else:
        driver: Any = op.get_bind().connection.driver_connection
        driver.create_function("packed", 1, lambda text: b"\0" + b64decode(text))
        packed = "packed(prefix)"
    op.drop_index("calls_by_key")
    op.rename_table("calls", "old_calls")
    op.create_table(
        "calls",
        *required(sa.Integer, "route"),
        *required(sa.Double, "at"),
        *required(sa.BigInteger, "key"),
        *required(sa.Integer, "tariff", "release"),
        *required(sa.BigInteger, *TOKENS),
        *required(sa.Boolean, "timed"),
        sa.Column("session", sa.BigInteger),
        sa.Column("account", sa.BigInteger),
        sa.Column("region", sa.Text),
        sa.Column("ttft_ms", sa.Integer),
        sa.Column("miss_reason", sa.Text),
        sa.Column("prefix", sa.LargeBinary),
        sa.PrimaryKeyConstraint("route", "at", "key", name="calls_by_time"),
    )
    unchanged = listed("{}", ("route", "at", "key", "tariff", *TOKENS, "timed", "session", "region", "ttft_ms"))
    op.execute(f"""
        INSERT INTO calls ({unchanged}, miss_reason, release, prefix)
        SELECT {unchanged}, miss_reason, CASE WHEN release IS NULL THEN 0 ELSE coalesce(own.id, other.id) END,
            CASE WHEN prefix IS NOT NULL THEN {packed} END
        FROM old_calls
        LEFT JOIN names AS own ON own.kind = 'release' AND own.scope = route AND own.name = release
        LEFT JOIN names AS other ON other.kind = 'release' AND other.scope = route AND other.name = '__other__'
    """)
    op.drop_table("old_calls")
    op.create_index("calls_by_key", "calls", ["route", "key"], unique=True)


def split_totals_by_release() -> None:
    """The stored calls give each release its share of a bucket. The rest, pruned calls too, is of no release."""
    op.rename_table("totals", "old_totals")
    op.create_table(
        "totals",
        *required(sa.Integer, "grain"),
        *required(sa.BigInteger, "start"),
        *required(sa.Integer, "route", "tariff", "release"),
        *required(sa.Double, "oldest", "newest"),
        *required(sa.BigInteger, *COUNTS),
        sa.PrimaryKeyConstraint("grain", "start", "route", "tariff", "release", name="totals_by_time"),
        sqlite_with_rowid=False,
    )
    into = f"INSERT INTO totals (grain, start, route, tariff, release, oldest, newest, {listed('{}', COUNTS)})"
    outcomes = {
        "hits": "read > 0 AND read >= write",
        "partials": "read > 0 AND read < write",
        "misses": "read = 0 AND write > 0",
        "plain": "read = 0 AND write = 0",
    }
    sums = [f"count(*) FILTER (WHERE {condition}) AS {name}" for name, condition in outcomes.items()]
    whole_seconds = "floor(at)" if op.get_bind().dialect.name == "postgresql" else "at"
    for grain in (300, 3600, DAY):
        # The times of a finer bucket stay as they were, since they decide whether a window's edge takes it in.
        times = "share" if grain == DAY else "old"
        op.execute(f"""
            {into}
            SELECT old.grain, old.start, old.route, old.tariff, share.release, {times}.oldest, {times}.newest,
                {listed("share.{}", COUNTS)}
            FROM (
                SELECT CAST({whole_seconds} AS BIGINT) / {grain} * {grain} AS start, route, tariff, release,
                    min(at) AS oldest, max(at) AS newest, {", ".join(sums)}, {listed("sum({0}) AS {0}", TOKENS)}
                FROM calls WHERE release <> 0 GROUP BY 1, 2, 3, 4
            ) AS share
            JOIN old_totals AS old USING (start, route, tariff) WHERE old.grain = {grain}
        """)
    op.execute(f"""
        {into}
        SELECT old.grain, old.start, old.route, old.tariff, 0, old.oldest, old.newest,
            {listed("old.{0} - coalesce(sum(share.{0}), 0)", COUNTS)}
        FROM old_totals AS old
        LEFT JOIN totals AS share USING (grain, start, route, tariff)
        GROUP BY old.grain, old.start, old.route, old.tariff
        HAVING old.hits + old.partials + old.misses + old.plain
            > coalesce(sum(share.hits + share.partials + share.misses + share.plain), 0)
    """)
    op.drop_table("old_totals")
    op.execute(f"""
        {into}
        SELECT {LONG_GRAIN}, start / {LONG_GRAIN} * {LONG_GRAIN}, route, tariff, release, min(oldest), max(newest),
            {listed("sum({})", COUNTS)}
        FROM totals WHERE grain = {DAY} GROUP BY 2, 3, 4, 5
    """)


def add_small_tables() -> None:
    op.create_table(
        "spans",
        *required(sa.BigInteger, "group"),
        *required(sa.Integer, "position", "span_count"),
        *required(sa.Double, "arrived_at"),
        *required(sa.LargeBinary, "spans"),
        sa.PrimaryKeyConstraint("group", "position"),
    )
    op.create_index("spans_by_arrival", "spans", ["arrived_at"])
    op.create_table("pruning", number(), *required(sa.Double, "pruned_before"))
    op.execute("INSERT INTO pruning (id, pruned_before) SELECT id, pruned_before FROM state")
    for column in ("pruned_before", "probed_at", "claimed_at"):
        op.drop_column("state", column)
    op.create_table("probes", number(), *required(sa.LargeBinary, "filler"))
    op.create_table("turns", sa.Column("name", sa.Text, primary_key=True), *required(sa.Double, "claimed_at"))
    op.create_table(
        "silences",
        sa.Column("route", sa.Text, primary_key=True),
        *required(sa.Double, "starts_at", "ends_at"),
        *required(sa.Text, "reason"),
    )
    op.create_table(
        "savings",
        sa.Column("route", sa.Text, primary_key=True),
        *required(sa.Double, "examined_at"),
        *required(sa.Text, "result"),
    )
    op.add_column("deliveries", sa.Column("priority", sa.Double, nullable=False, server_default="0"))
    op.add_column("deliveries", sa.Column("destination", sa.Text))


def rewrite_alerts() -> None:
    """An alert keeps its figures as numbers, and its recipients."""
    connection = op.get_bind()
    for alert in connection.execute(sa.text("SELECT route, name, starts_ms, alert FROM alerts")).mappings().all():
        connection.execute(
            sa.text("UPDATE alerts SET alert = :alert WHERE (route, name, starts_ms) = (:route, :name, :starts_ms)"),
            {**alert, "alert": json.dumps(new_alert(json.loads(alert["alert"])))},
        )
    for delivery_id in connection.scalars(sa.text("SELECT id FROM deliveries")).all():
        notice = connection.scalar(sa.text("SELECT notice FROM deliveries WHERE id = :id"), {"id": delivery_id})
        connection.execute(
            sa.text("UPDATE deliveries SET notice = :notice WHERE id = :id"),
            {"id": delivery_id, "notice": json.dumps(new_notice(json.loads(notice)))},
        )


def new_alert(old: dict[str, Any]) -> dict[str, Any]:
    facts = old.get("facts", {})

    def figure(name: str, unit: float = 1) -> float | None:
        text = facts.get(name, "n/a")
        return None if text == "n/a" else float(text.strip("$%").replace(",", "")) / unit

    return old | {
        "since": old["starts_at"] - (3600 if old["name"] == "CacheRegression" else 7 * DAY),
        "usd_per_day": figure("cost_per_day"),
        "hit_rate": figure("hit_rate", 100),
        "threshold": figure("threshold", 100),
        "release": facts.get("release"),
        "recipients": [{"channel": name, "severity": old["severity"]} for name in old.get("told", [])],
    }


def new_notice(old: dict[str, Any]) -> dict[str, Any]:
    return old | {"alert": new_alert(old["alert"]), "escalates": bool(old.get("rose"))}
