"""A table's header says where each cell goes in a record. `Input Tokens` is `input_tokens`, and dots nest."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from cachemeter.files.cells import Ambiguous, Notation
from cachemeter.files.exports import EXPORTS
from cachemeter.files.exports.base import Vocabulary
from cachemeter.formats.replies import FIELDS
from cachemeter.usage.bodies import decode_line
from cachemeter.usage.paths import Json
from cachemeter.usage.shapes import SHAPES

_INPUTS = {path[0] for shape in SHAPES for path in shape.input}
_COUNTS = {key for shape in SHAPES for path in shape.paths for key in path}
_TIMES = {path[-1] for field in ("timestamp", "request_timestamp") for path in FIELDS[field]}
_OBJECTS = {"usage", "usageMetadata", "usage_metadata", "response", "metadata", "providerMetadata", "prefix", "request"}
_FIELDS = {
    "route",
    "model",
    "modelVersion",
    "id",
    "responseId",
    "session",
    "release",
    "ttft_ms",
    "cache_ttl",
    "account",
}
_KNOWN = _COUNTS | _TIMES | _OBJECTS | _FIELDS
_OTHER_TIMES = ("date_time", "datetime", "start_time", "time_utc", "timestamp_utc", "date", "time")
_CALL_COUNTS = ("requests", "calls", "num_requests", "num_model_requests", "request_count", "call_count")

_TOTALS = "Each row must be one call, unless the file is a provider's usage export with its columns unchanged"

_NO_COUNT = {"", "NULL", "null", "\\N"}
_NO_TEXT = _NO_COUNT | {"None", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "-"}  # as an id, these would merge calls


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


# Where two keys differ only in style, the one with underscores sorts later and wins.
_BY_LETTERS = {_letters(key): key for key in sorted(_KNOWN)}


def key_path(title: str) -> tuple[str, ...]:
    return tuple(
        part if part in _KNOWN else _BY_LETTERS.get(_letters(part)) or "_".join(re.findall(r"[^\W_]+", part.lower()))
        for part in title.strip().strip(".").split(".")
    )


def read_header(cells: list[str], notation: Notation) -> "Columns | ExportColumns | None":
    """None if the cells are not a header."""
    titles = {_letters(cell.partition(".")[0]) for cell in cells if len(cell) < 200}
    for export in EXPORTS if len(cells) > 1 else ():
        if export.vocabulary and any(titles.issuperset(map(_letters, keys.split())) for keys in export.signatures):
            return ExportColumns(cells, export.vocabulary, notation)
    return Columns(cells, notation) if _names_counts(cells) else None


def _names_counts(cells: list[str]) -> bool:
    keys = [key_path(cell)[-1] for cell in cells if 0 < len(cell) < 200 and "\0" not in cell]
    has_counts = not _INPUTS.isdisjoint(keys) or ("usage" in keys and not _FIELDS.isdisjoint(keys))
    return len(keys) > 1 and has_counts


class _Column(NamedTuple):
    place: int
    parents: tuple[str, ...]
    key: str
    read: Callable[[str], Any]
    blanks: set[str]


class Columns:
    """Columns that are named as the fields of a record."""

    def __init__(self, header: list[str], notation: Notation) -> None:
        paths = [key_path(title) for title in header]
        self.width = max(place for place, path in enumerate(paths, 1) if path[-1])
        _refuse_duplicates([path for path in paths if path[-1] in _KNOWN])

        self._date_and_time = None
        if _TIMES.isdisjoint(path[-1] for path in paths):
            if ("date",) in paths and ("time",) in paths:
                self._date_and_time = paths.index(("date",)), paths.index(("time",))
            if other := next(((key,) for key in _OTHER_TIMES if (key,) in paths), None):
                paths[paths.index(other)] = ("timestamp",)

        self._call_counts = [key for key in _CALL_COUNTS if (key,) in paths]

        # A count beside columns of its parts, as `cache_creation` can be, gives way to them.
        parents = {path[:depth] for path in paths for depth in range(1, len(path))}
        self._columns = [
            _Column(place, path[:-1], path[-1], *_cell_reader(path[-1], notation))
            for place, path in enumerate(paths)
            if path[-1] and path not in parents
        ]

    def record(self, cells: list[str]) -> Json:
        if self._date_and_time:
            date, time = self._date_and_time
            cells[date] += f" {cells[time]}"
        record: Json = {}
        for place, parents, key, read, blanks in self._columns:
            if (cell := cells[place].strip()) not in blanks:
                table = record
                for parent in parents:
                    table = table.setdefault(parent, {})
                table[key] = read(cell)
        for key in self._call_counts:
            if record.get(key, "1") not in ("0", "1", "1.0"):
                # A day's total would be priced as one very long prompt, and count as one call of evidence.
                raise Ambiguous(f"the column {key} says that a row adds up many calls. {_TOTALS}")
        return record


class ExportColumns:
    """The columns of another tool's export. An empty cell is null, so that each row has all of the format's keys."""

    def __init__(self, header: list[str], vocabulary: Vocabulary, notation: Notation) -> None:
        kinds: list[tuple[str, Callable[[str], Any], set[str]]] = [
            (vocabulary.counts, notation.count, _NO_COUNT),
            (vocabulary.times, notation.time, _NO_TEXT),
            (vocabulary.numbers, notation.number, _NO_TEXT),
            (vocabulary.texts, str, _NO_TEXT),
            ("route", str, {""}),
        ]
        fields = {_letters(key): (key, read, blanks) for keys, read, blanks in kinds for key in keys.split()}
        self.width = max(place for place, title in enumerate(header, 1) if title.strip())
        self._columns = []
        for place, title in enumerate(header):
            name, *parts = title.strip().split(".")
            if field := fields.get(_letters(name)):
                key, read, blanks = field
                *parents, key = key, *filter(None, parts)
                self._columns.append(_Column(place, tuple(parents), key, read, blanks))
        _refuse_duplicates([(*column.parents, column.key) for column in self._columns])
        nested = {column.parents[:depth] for column in self._columns for depth in range(1, len(column.parents) + 1)}
        self._columns = [column for column in self._columns if (*column.parents, column.key) not in nested]

    def record(self, cells: list[str]) -> Json:
        record: Json = {}
        for place, parents, key, read, blanks in self._columns:
            table = record
            for parent in parents:
                table = table.setdefault(parent, {})
            table[key] = None if (cell := cells[place].strip()) in blanks else read(cell)
        return record


def _refuse_duplicates(paths: list[tuple[str, ...]]) -> None:
    for path, times in Counter(paths).items():
        if times > 1:
            raise Ambiguous(f"two columns are called {'.'.join(path)}. Remove or rename one")


def _cell_reader(key: str, notation: Notation) -> tuple[Callable[[str], Any], set[str]]:
    if key in _OBJECTS:
        return lambda cell: decode_line(cell.encode(errors="surrogateescape")) if cell[0] in "{[" else cell, _NO_TEXT
    if key in _COUNTS:
        return notation.count, _NO_COUNT
    if key in _TIMES:
        return notation.time, _NO_COUNT
    if key == "ttft_ms":
        return notation.number, _NO_TEXT
    return str, {""} if key == "route" else _NO_TEXT
