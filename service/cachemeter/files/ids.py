"""Ids for rows that have none, so that reading a file again counts nothing twice."""

from pathlib import Path

import msgspec
from xxhash import xxh3_64_intdigest

from cachemeter.files import sources
from cachemeter.files.row import Row
from cachemeter.store.spill import Spill
from cachemeter.usage.paths import Json

_canonical = msgspec.json.Encoder(order="sorted").encode


class Ids:
    """For one file. An id is a digest of the row, and which repeat of that row it is."""

    def __init__(self, file: Path, spill: Spill) -> None:
        spill.forget_occurrences()
        self._spill = spill
        self._place = 0 if file == sources.STDIN else xxh3_64_intdigest(bytes(file.resolve()))
        self._rows: list[Row] = []
        self._digests: list[int] = []

    def wait(self, row: Row, record: Json) -> int:
        """Returns how many rows are waiting."""
        try:
            content = _canonical(record)
        except (ValueError, TypeError):  # half a character, in text that was cut off
            content = ascii(record).encode()
        # Without a time, the same counts in another file are another call.
        self._digests.append(xxh3_64_intdigest(content, 0 if row.call.timed else self._place) >> 1)
        self._rows.append(row)
        return len(self._rows)

    def give(self) -> list[Row]:
        rows, digests, self._rows, self._digests = self._rows, self._digests, [], []
        for row, digest, number in zip(rows, digests, self._spill.occurrences(digests), strict=True):
            row.call.id = f"row-{digest:x}-{number}"
        return rows
