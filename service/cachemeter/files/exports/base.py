"""What every export format has in common, and what it may find in a record."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from cachemeter.economics.totals import Totals
from cachemeter.formats.replies import split_path, value_at
from cachemeter.times import parse_time
from cachemeter.usage.bodies import TooLarge, Undecodable, decode
from cachemeter.usage.call import Refused
from cachemeter.usage.paths import Json

_MAX_TOTAL = 10**15

_split_path = lru_cache(maxsize=256)(split_path)


class LoggedCall(Struct, gc=False):
    """One call of a log, rewritten as a record that `POST /v1/usage` would take."""

    record: Json
    route: Any  # the format's best name for it, which `--route` and the row's own route override
    # Set where a log may hold the call more than once. Of the records with one id, that of the highest rank counts.
    rank: float | None = None
    unfinished: bool = False  # its counts may still change


class LoggedSpans(Struct, gc=False):
    """An OTLP trace export."""

    export: Json


class PeriodTotal(Struct, gc=False):
    """A row that adds up many calls."""

    start: float
    end: float | None  # None where the file does not say
    provider: str
    key: str  # the API key, or whatever else the file groups by
    model: str
    tokens: Totals
    requests: int | None = None
    tier: str = ""
    geo: str = ""
    shortest_prompt: int | None = None  # of the row's context tier, where the file states one


class Remark(Struct, gc=False):
    """Something that the user should hear of, though it refuses nothing."""

    text: str


Extracted = LoggedCall | LoggedSpans | PeriodTotal | Remark


@dataclass(frozen=True)
class CsvColumns:
    """The columns that a format reads from CSV, by the kind of their values. The names are separated by spaces."""

    counts: str = ""
    times: str = ""
    numbers: str = ""
    texts: str = ""  # JSON among them


class MissingColumn(Refused):
    """A fault of the whole table, so it is reported once."""


class LogFormat:
    """One format. An instance reads one file, so it may remember earlier lines."""

    # For a file without calls, the user reads "this looks like {name}, but it has no {expected_record}".
    name: ClassVar[str]
    expected_record: ClassVar[str]
    signatures: ClassVar[tuple[set[str], ...]]  # each of its records has all the keys of one of these sets
    csv_columns: ClassVar[CsvColumns | None] = None  # None for a format that is only JSON
    is_transcript: ClassVar[bool] = False  # most of its lines are not calls, and it may be read while it is written
    drops_lifetimes: ClassVar[bool] = False  # a write for an hour may look like any other

    def __init__(self, file: Path) -> None:
        self.file = file

    def claims(self, record: Json) -> bool:
        """Whether a record that has one of the signatures really is of this format."""
        return True

    def read(self, record: Json) -> Iterator[Extracted]:
        """Raises `Refused` if the record lacks what the format promises."""
        raise NotImplementedError

    def lacks(self, what: str) -> Refused:
        return Refused(f"this looks like {self.name}, but it has no {what}")

    def require_columns(self, row: Json, columns: Iterable[str], cure: str) -> None:
        for column in columns:
            if column not in row:
                raise MissingColumn(str(self.lacks(f"column {column}; {cure}")))


def decoded(value: Any) -> Any:
    """Databases export their JSON columns as text."""
    if type(value) is str and value.startswith(("{", "[")):
        try:
            return decode(value.encode(errors="surrogatepass"))
        except (Undecodable, TooLarge) as error:
            raise Refused(f"a field that should hold JSON cannot be read: {error}") from None
    return value


def as_object(value: Any) -> Json:
    value = decoded(value)
    return value if type(value) is dict else {}


def optional_object(value: Any) -> Json:
    """Like `as_object`, for a field that the counts do not depend on, so that a broken one costs no call."""
    try:
        return as_object(value)
    except Refused:
        return {}


def as_objects(value: Any) -> list[Json]:
    """The objects of a list, or a lone object."""
    value = decoded(value)
    return [item for item in (value if type(value) is list else [value]) if type(item) is dict]


def first(record: Any, *paths: str) -> Any:
    """The first value that is not empty, of paths such as `a.b`."""
    for path in paths:
        if value := value_at(record, _split_path(path)):
            return value
    return None


def count(record: Any, *paths: str) -> int:
    """Like `first`, for a whole number that is 0 where it is left out."""
    value = first(record, *paths) or 0
    if type(value) is str and value.isdecimal() and len(value) < 20:
        value = int(value)
    if type(value) not in (int, float) or not 0 <= value <= _MAX_TOTAL or value % 1:
        raise Refused(f"{paths[0]} must be a whole number, 0 or more")
    return int(value)


def moment(record: Json, key: str) -> float:
    try:
        return parse_time(record.get(key))
    except ValueError as error:
        raise Refused(f"{key} {error}") from None


def milliseconds_between(start: Any, end: Any) -> float | None:
    try:
        elapsed = (parse_time(end) - parse_time(start)) * 1000 if end else 0
    except ValueError:
        return None
    return elapsed if elapsed > 0 else None


def whole_request(value: Any) -> Json | None:
    """The value, if it is a request as a provider takes it. Tracing tools often keep only the messages."""
    request = optional_object(value)
    messages = request.get("messages")
    has_prompt = first(messages[0], "role") if messages and type(messages) is list else "input" in request
    return request if has_prompt and "model" in request else None


def is_true(value: Any) -> bool:
    return value is True or str(value).strip().lower() in ("true", "t", "1", "1.0")
