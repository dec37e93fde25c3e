"""JSON text becomes numbered records: one a line, or the values of a document, however it is laid out."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, TextIO

import msgspec

from cachemeter.usage.bodies import MAX_VALUES, TooLarge, decode_line
from cachemeter.usage.call import Refused

CHUNK = 2**18
MAX_RECORD = 2**25  # characters
LARGE_PAGE = 2**22  # characters; the rows of a longer page are decoded one by one

# Up to its first row. A page whose rows were taken out must not match again.
_PAGE_OPENING = re.compile(r'\{(?:\s*"\w{1,40}"\s*:[^,{\[]{1,200},){0,9}\s*"(?:data|runs)"\s*:\s*\[(?!\])')
_RECORD_KEYS = frozenset({"route", "model", "usage"})  # a record that has a list of `data` is no page
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]`]*")
_decode_strictly = msgspec.json.Decoder().decode
_decode_at = json.JSONDecoder(strict=False).raw_decode


class CutShort(Refused):
    """A last line that its writer has not finished."""


class PageEnd(NamedTuple):
    has_more: bool


def first_line(text: TextIO) -> tuple[int, str]:
    """The number and the start of the first line that is not blank, a comment or a Markdown fence."""
    number = 1
    while (head := text.readline(CHUNK)).isspace() or head.startswith(("//", "```")):
        number += 1
    return number, head


def records(head: str, text: TextIO, line: int) -> Iterator[tuple[int, Any]]:
    """`head` is the start of `text`, already read from it. A `Refused` stands in for a record that is broken."""
    if head.lstrip().startswith("[") or (len(head) == CHUNK and _PAGE_OPENING.match(head)):
        return _Document(head, text, line).records()
    first = head if head.endswith("\n") else head + text.readline()
    second = text.readline()
    # A first line that is left open begins a document, unless a record follows it: then it is only broken.
    if first.lstrip().startswith("{") and not first.rstrip().endswith("}") and second[:1] not in ("{", ""):
        return _Document(first + second, text, line).records()
    return _in_lines(chain([first, second], text), line)


def rows_of_pages(records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Puts the rows of each page of an API in its place."""
    for line, record in records:
        if type(record) is dict and ("data" in record or "runs" in record) and _RECORD_KEYS.isdisjoint(record):
            rows = record.get("data", record.get("runs"))
            if type(rows) is list:
                yield from ((line, row) for row in rows)
                if "has_more" in record:
                    yield line, PageEnd(bool(record["has_more"]))
                continue
        yield line, record


def _in_lines(lines: Iterable[str], first: int) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, first):
        try:
            value = _decode_strictly(line) if len(line) <= MAX_VALUES else _decode_or_refuse(line)
        except (ValueError, RecursionError):
            value = _decode_or_refuse(line)
        if type(value) is dict:
            yield number, value
        elif type(value) is list:
            yield from ((number, record) for record in value)
        elif isinstance(value, Refused) and line.startswith("{") and not line.endswith("\n"):
            yield number, CutShort("the last line is cut short, so it was left out")
        elif line.strip() and not line.startswith("```"):
            yield number, value


def _decode_or_refuse(line: str) -> Any:
    try:
        return decode_line(line.rstrip("\n").encode(errors="surrogateescape"))
    except TooLarge:
        return Refused("the line holds too many values; write one record a line")


class _Document:
    """Reads values one after another, holding little more than one of them at a time."""

    def __init__(self, head: str, text: TextIO, line: int) -> None:
        self._text = text
        self._buffer = head
        self._position = 0  # in the buffer
        self._line = line  # of that position
        self._page_opening = ""  # while the rows of a large page are being read

    def records(self) -> Iterator[tuple[int, Any]]:
        while True:
            self._skip_separators()
            if self._page_opening and self._buffer.startswith("]", self._position):
                self._refill(self._page_opening + self._rest)  # the page without its rows, which may say `has_more`
                self._page_opening = ""
                continue
            try:
                record, end = _decode_at(self._buffer, self._position)
            except (ValueError, RecursionError) as error:
                if self._enter_large_page() or self._read_more():
                    continue
                if self._rest or self._page_opening:
                    self._move_to(getattr(error, "pos", self._position))
                    problem = getattr(error, "msg", "a value is too large").removesuffix(" at").lower()
                    yield self._line, Refused(f"not valid JSON ({problem}), so nothing from this record on was read")
                return
            yield self._line, record
            self._move_to(end)

    @property
    def _rest(self) -> str:
        return self._buffer[self._position :]

    def _skip_separators(self) -> None:
        separators = _BETWEEN_ROWS if self._page_opening else _BETWEEN_RECORDS
        if match := separators.match(self._buffer, self._position):
            self._move_to(match.end())

    def _enter_large_page(self) -> bool:
        is_large = len(self._buffer) - self._position >= LARGE_PAGE
        if is_large and not self._page_opening and (opening := _PAGE_OPENING.match(self._buffer, self._position)):
            self._page_opening = opening[0].replace("\n", " ")
            self._move_to(opening.end())
            return True
        return False

    def _read_more(self) -> bool:
        rest = self._rest
        if len(rest) < MAX_RECORD and (more := self._text.read(max(CHUNK, len(rest)))):
            self._refill(rest + more)
            return True
        return False

    def _refill(self, buffer: str) -> None:
        self._buffer, self._position = buffer, 0

    def _move_to(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._position, position)
        self._position = position
