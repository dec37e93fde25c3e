"""What the reader of files must remember, kept on disk so that a file of any size takes the same memory."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from cachemeter import UserError
from cachemeter.store.database import as_json

_SET_UP = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -16000;
    CREATE TABLE seen (digest INTEGER PRIMARY KEY, times INTEGER);
    CREATE TABLE replies (id TEXT PRIMARY KEY, at REAL, route TEXT, rank REAL, rows BLOB);
    CREATE TABLE spans (stage INTEGER, call_group INTEGER, row BLOB);
    BEGIN;
"""
_TIMES_SEEN = "SELECT digest, times FROM json_each(?) CROSS JOIN seen ON digest = value"
_COUNT_SEEN = (
    "INSERT INTO seen SELECT value, 1 FROM json_each(?) WHERE true ON CONFLICT DO UPDATE SET times = times + 1"
)
_ADD_REPLY = """
    INSERT INTO replies VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        at = min(at, excluded.at),
        route = iif(excluded.at < at, excluded.route, route),
        rank = max(rank, excluded.rank),
        rows = iif(excluded.rank >= rank, excluded.rows, rows)
"""


class Staging:
    def __init__(self) -> None:
        self._connection = sqlite3.connect("", isolation_level=None)  # a file that SQLite deletes, even after a crash
        self._connection.executescript(_SET_UP)

    def occurrences(self, digests: list[int]) -> list[int]:
        """For each digest, how many times it has come up by then, itself included."""
        ordered = as_json(sorted(digests))
        times = dict(self._execute(_TIMES_SEEN, ordered))
        self._execute(_COUNT_SEEN, ordered)
        numbers = []
        for digest in digests:
            times[digest] = number = times.get(digest, 0) + 1
            numbers.append(number)
        return numbers

    def forget_occurrences(self) -> None:
        self._execute("DELETE FROM seen")

    def add_reply(self, reply_id: str, at: float, route: str, rank: float, rows: bytes) -> None:
        """A reply keeps the time and route of its earliest line, and the rows of the last with the highest rank."""
        self._execute(_ADD_REPLY, reply_id, at, route, rank, rows)

    def replies(self) -> Iterator[tuple[float, str, bytes]]:
        return self._execute("SELECT at, route, rows FROM replies")

    def add_span(self, stage: int, group: int, row: bytes) -> None:
        self._execute("INSERT INTO spans VALUES (?, ?, ?)", stage, group, row)

    def span_groups(self, stage: int) -> Iterator[list[bytes]]:
        spans = self._execute("SELECT call_group, row FROM spans WHERE stage = ? ORDER BY call_group, rowid", stage)
        return ([row for _, row in group] for _, group in groupby(spans, itemgetter(0)))

    def close(self) -> None:
        self._connection.close()

    def _execute(self, statement: str, *parameters: object) -> Iterator[Any]:
        try:
            return self._connection.execute(statement, parameters)
        except sqlite3.OperationalError as error:
            raise UserError(f"cannot write a temporary file: {error}; set TMPDIR to a folder with room") from None
