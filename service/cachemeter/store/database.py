"""Connections and transactions.

Rows travel in bulk, in one statement or one JSON value. The SQLite driver hands over the interpreter lock at every
row, and a thread that must win it back from a busy event loop that often hardly moves.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import msgspec
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Select,
    Table,
    Text,
    TextClause,
    cast,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
    text,
)

from cachemeter import UserError
from cachemeter.store.dialects import BY_SCHEME, LOCK_WAIT, SQLITE, Dialect

READERS = 8


class Unavailable(Exception):
    """The database cannot answer or store just now. Trying again is safe."""


class Transaction:
    def __init__(self, connection: Connection, dialect: Dialect) -> None:
        self.connection = connection
        self.dialect = dialect
        self.execute = connection.execute
        self.scalar = connection.scalar

    def rows(self, query: Select[*tuple[Any, ...]], **parameters: object) -> list[Any]:
        """The query's rows as lists, in no set order."""
        gathered = self.scalar(_gathering(query, self.dialect), parameters)
        return msgspec.json.decode(gathered) if gathered else []

    def insert(self, table: Table, rows: Sequence[Sequence[object]], on_conflict: str = "DO NOTHING") -> int:
        """Each row has the table's columns, in order. Returns how many were written."""
        written, lot = 0, self.dialect.bound_rows
        bound = lot and len(rows) // lot * lot
        for first in range(0, bound, lot or 1):
            values = tuple(chain.from_iterable(rows[first : first + lot]))
            written += self.connection.exec_driver_sql(_binding(table, lot, on_conflict), values).rowcount
        if rest := rows[bound:]:
            written += self.execute(_inserting(table, self.dialect, on_conflict), {"rows": as_json(rest)}).rowcount
        return written

    def replace(self, table: Table, rows: Sequence[Sequence[object]]) -> None:
        self.insert(table, rows, updating(table, {c.name: "{new}" for c in table.c if not c.primary_key}))


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def updating(table: Table, merges: dict[str, str]) -> str:
    """An ON CONFLICT action. Each column's merge is an expression of `{old}` and `{new}`."""
    changes = (
        f'"{name}" = ' + merge.format(old=f'{table.name}."{name}"', new=f'excluded."{name}"')
        for name, merge in merges.items()
    )
    return f"({', '.join(table.primary_key.columns.keys())}) DO UPDATE SET {', '.join(changes)}"


@cache
def _binding(table: Table, rows: int, on_conflict: str) -> str:
    row = f"({', '.join('?' * len(table.c))})"
    # The transaction rolls back on any error, so OR FAIL spares SQLite a journal for the statement alone.
    return f"INSERT OR FAIL INTO {table.name} VALUES {', '.join([row] * rows)} ON CONFLICT {on_conflict}"


@cache
def _inserting(table: Table, dialect: Dialect, on_conflict: str) -> TextClause:
    cells = ", ".join(dialect.json_cell(place, column) for place, column in enumerate(table.c))
    return text(
        f"INSERT INTO {table.name} SELECT {cells} FROM {dialect.json_rows} WHERE true ON CONFLICT {on_conflict}"
    )


@lru_cache(maxsize=64)
def _gathering(query: Select[*tuple[Any, ...]], dialect: Dialect) -> Select[str]:
    row = getattr(func, dialect.json_array)(*query.subquery().c)
    return select(cast(getattr(func, dialect.json_gather)(row), Text))


class Database:
    def __init__(self, url: str) -> None:
        address, self.dialect = _parse(url)
        self.name = address.set(query={}).render_as_string(hide_password=True).replace("+psycopg", "", 1)
        self._readers = self._engine(address, writes=False)
        self._writer = self._engine(address, writes=True)
        self._turn = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with _as_unavailable(), self._readers.connect() as connection:
            connection.exec_driver_sql(self.dialect.begin_read)
            yield Transaction(connection, self.dialect)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """The only writer of any replica until it commits, so that what it reads stays true."""
        if not self._turn.acquire(timeout=2 * LOCK_WAIT):
            raise Unavailable("an earlier write has not finished")
        try:
            with _as_unavailable(), self._writer.connect() as connection:
                try:
                    connection.exec_driver_sql(self.dialect.begin_write)
                except exc.DBAPIError as error:
                    if not error.connection_invalidated:
                        raise
                    connection.rollback()  # it had died while idle; pinging first would slow every commit
                    connection.exec_driver_sql(self.dialect.begin_write)
                yield Transaction(connection, self.dialect)
                connection.commit()
        finally:
            self._turn.release()

    def prepare(self) -> None:
        with _as_unavailable(), self._writer.connect() as connection:
            for statement in self.dialect.prepare:
                connection.exec_driver_sql(statement)

    def close(self) -> None:
        self._readers.dispose()
        self._writer.dispose()

    def _engine(self, address: URL, writes: bool) -> Engine:
        engine = create_engine(
            address,
            pool_size=1 if writes else READERS,
            max_overflow=0,
            pool_timeout=LOCK_WAIT,
            pool_use_lifo=True,
            hide_parameters=True,
            pool_pre_ping=not writes,
            connect_args=self.dialect.connect_args,
        )
        event.listen(engine, "connect", lambda connection, _: self.dialect.set_up(connection, writes))
        return engine


def _parse(url: str) -> tuple[URL, Dialect]:
    try:
        address = make_url(url)
        dialect = BY_SCHEME[address.get_backend_name()]
    except (exc.ArgumentError, ValueError, KeyError):
        raise UserError("database_url must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME") from None
    if "@" in (address.host or "") + (address.database or "") and dialect is not SQLITE:
        raise UserError("database_url: write special characters in the password URL-encoded, @ as %40")
    if dialect is SQLITE and (address.host or address.database in (None, "", ":memory:")):
        raise UserError("database_url must name a file: sqlite:///relative.db or sqlite:////absolute/path.db")
    return address.set(drivername=dialect.driver), dialect


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except exc.DBAPIError as error:
        raise Unavailable(str(error.orig).partition("\n")[0]) from error
    except exc.TimeoutError as error:
        raise Unavailable("every connection is busy") from error
