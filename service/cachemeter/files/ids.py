"""Ids for rows that have none, so that reading a file again counts nothing twice."""

from pathlib import Path

import msgspec
from xxhash import xxh3_64_intdigest

from cachemeter.files import sources
from cachemeter.files.row import FileRow
from cachemeter.store.staging import Staging
from cachemeter.usage.paths import Json

BATCH = 2500

_canonical = msgspec.json.Encoder(order="sorted").encode


def digest(record: Json, seed: int = 0) -> int:
    try:
        content = _canonical(record)
    except (ValueError, TypeError):  # half a character, in text that was cut off
        content = ascii(record).encode()
    return xxh3_64_intdigest(content, seed) >> 1


class Ids:
    """For one file. An id is a digest of the row, and which repeat of that row it is."""

    def __init__(self, file: Path, staging: Staging) -> None:
        staging.forget_occurrences()
        self._staging = staging
        self._path_hash = 0 if file == sources.STDIN else xxh3_64_intdigest(bytes(file.resolve()))
        self._rows: list[FileRow] = []
        self._digests: list[int] = []

    def add(self, row: FileRow, record: Json) -> list[FileRow]:
        """Ids are given in batches. Returns the batch that this row completes, if any."""
        # Without a time, the same counts in another file are another call.
        self._digests.append(digest(record, 0 if row.call.timed else self._path_hash))
        self._rows.append(row)
        return self.flush() if len(self._rows) == BATCH else []

    def flush(self) -> list[FileRow]:
        rows, digests, self._rows, self._digests = self._rows, self._digests, [], []
        for row, digest, number in zip(rows, digests, self._staging.occurrences(digests), strict=True):
            row.call.id = f"row-{digest:x}-{number}"
        return rows
