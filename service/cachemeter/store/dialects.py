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
    engine_options: dict[str, Any]
    on_connect: tuple[str, ...]
    prepare: tuple[str, ...]  # once, outside any transaction
    begin_read: str  # one snapshot for every query that follows
    begin_write: str  # one writer at a time, across replicas too
    json_rows: str  # a table of the arrays in the JSON parameter `rows`, in the column `value`
    json_cell: Callable[[int, Column[Any]], str]
    json_array: str
    json_gather: str
    least: str
    greatest: str


SQLITE = Dialect(
    driver="sqlite",
    # Without an isolation level, Python's driver leaves BEGIN to us.
    engine_options={"connect_args": {"isolation_level": None, "timeout": LOCK_WAIT}},
    on_connect=(
        "PRAGMA synchronous = FULL",
        "PRAGMA temp_store = MEMORY",
        "PRAGMA wal_autocheckpoint = 20000",
        "PRAGMA journal_size_limit = 134217728",
    ),
    prepare=("PRAGMA journal_mode = WAL", "PRAGMA cache_size = -24000"),
    begin_read="BEGIN",
    begin_write="BEGIN IMMEDIATE",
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
    engine_options={
        "pool_pre_ping": True,
        "connect_args": {"prepare_threshold": None, "connect_timeout": 3, "tcp_user_timeout": 15_000},
    },
    on_connect=(),
    prepare=(),
    begin_read="SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit = off",
    begin_write=(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
        f"SET LOCAL lock_timeout = '{2 * LOCK_WAIT}s';"
        "SET LOCAL idle_in_transaction_session_timeout = '10s';"  # a frozen replica lets go of the lock
        f"SELECT pg_advisory_xact_lock({_WRITE_LOCK}), set_config('synchronous_commit',"
        " replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
    ),
    json_rows="jsonb_array_elements(CAST(:rows AS jsonb))",
    json_cell=lambda place, column: f"CAST(value ->> {place} AS {column.type.compile(postgresql.dialect())})",  # type: ignore[no-untyped-call]
    json_array="json_build_array",
    json_gather="json_agg",
    least="least",
    greatest="greatest",
)

BY_SCHEME = {"sqlite": SQLITE, "postgresql": POSTGRESQL, "postgres": POSTGRESQL}
