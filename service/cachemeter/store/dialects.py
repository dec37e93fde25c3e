"""All that differs between SQLite and PostgreSQL."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column
from sqlalchemy.dialects import postgresql

LOCK_WAIT = 2  # seconds
_WRITE_LOCK = 0x63616368656D  # "cachem"


@dataclass(frozen=True, eq=False)
class Dialect:
    driver: str
    connect_args: dict[str, Any]  # both drivers are told to leave BEGIN to us
    set_up: Callable[[Any, bool], None]  # a new connection, and whether it is the one that writes
    prepare: tuple[str, ...]  # once, outside any transaction
    begin_read: str  # one snapshot for every query that follows
    begin_write: str  # one writer at a time, across replicas too
    bound_rows: int  # whole lots of this many rows insert faster as parameters than as JSON; 0 for never
    json_rows: str  # a table of the arrays in the JSON parameter `rows`, in the column `value`
    json_cell: Callable[[int, Column[Any]], str]
    json_array: str
    json_gather: str
    least: str
    greatest: str


def _set_up_sqlite(connection: Any, writes: bool) -> None:
    connection.execute("PRAGMA temp_store = MEMORY")
    if writes:
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA cache_size = -24000;"
            "PRAGMA wal_autocheckpoint = 20000; PRAGMA journal_size_limit = 134217728"
        )


def _set_up_postgresql(connection: Any, writes: bool) -> None:
    # Planning is most of a small commit, but a pooler would lose our prepared statements. It has its own pid.
    if writes and connection.execute("SELECT pg_backend_pid()").fetchone()[0] == connection.info.backend_pid:
        connection.prepare_threshold = 5


SQLITE = Dialect(
    driver="sqlite",
    connect_args={"isolation_level": None, "timeout": LOCK_WAIT},
    set_up=_set_up_sqlite,
    prepare=("PRAGMA journal_mode = WAL",),
    begin_read="BEGIN",
    begin_write="BEGIN IMMEDIATE",
    bound_rows=500,
    json_rows="json_each(:rows)",
    json_cell=lambda place, _: f"json_extract(value, '$[{place}]')",
    json_array="json_array",
    json_gather="json_group_array",
    least="min",
    greatest="max",
)

# Nothing here outlives a transaction, so PgBouncer's transaction mode works.
POSTGRESQL = Dialect(
    driver="postgresql+psycopg",
    connect_args={"autocommit": True, "prepare_threshold": None, "connect_timeout": 3, "tcp_user_timeout": 15_000},
    set_up=_set_up_postgresql,
    prepare=(),
    begin_read="BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit = off",
    begin_write=(
        "BEGIN ISOLATION LEVEL READ COMMITTED;"
        "SET LOCAL jit = off; SET LOCAL enable_seqscan = off;"  # a plan made on an empty table must suit a full one
        f"SET LOCAL lock_timeout = '{2 * LOCK_WAIT}s';"
        "SET LOCAL idle_in_transaction_session_timeout = '10s';"  # a frozen replica lets go of the lock
        f"SELECT pg_advisory_xact_lock({_WRITE_LOCK}), set_config('synchronous_commit',"
        " replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
    ),
    bound_rows=0,
    json_rows="jsonb_array_elements(CAST(:rows AS jsonb))",
    json_cell=lambda place, column: f"CAST(value ->> {place} AS {column.type.compile(postgresql.dialect())})",  # type: ignore[no-untyped-call]
    json_array="json_build_array",
    json_gather="json_agg",
    least="least",
    greatest="greatest",
)

BY_SCHEME = {"sqlite": SQLITE, "postgresql": POSTGRESQL, "postgres": POSTGRESQL}
