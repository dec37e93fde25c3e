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

_PAGE_OPENING = re.compile(r'\{(?:\s*"\w{1,40}"\s*:[^,{\[]{1,200},){0,9}\s*"(?:data|runs)"\s*:\s*\[')
_RECORD_KEYS = frozenset({"route", "model", "usage"})  # a record that has a list of `data` is no page
_BETWEEN_ROWS = re.compile(r"[\s,]*")
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]`]*")
_decode_strictly = msgspec.json.Decoder().decode
_decode_at = json.JSONDecoder(strict=False).raw_decode


class CutShort(Refused):
    """A last line that its writer has not finished."""


class PageEnd(NamedTuple):
    has_more: bool


def records(head: str, text: TextIO, line: int) -> Iterator[tuple[int, Any]]:
    """`head` is the start of `text`, already read from it. A `Refused` stands in for a record that is broken."""
    if head.lstrip().startswith("[") or (len(head) == CHUNK and _PAGE_OPENING.match(head)):
        return _in_document(head, text, line)
    first = head if head.endswith("\n") else head + text.readline()
    second = text.readline()
    if first.lstrip().startswith("{") and not first.rstrip().endswith("}") and second[:1] not in ("{", ""):
        return _in_document(first + second, text, line)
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


def _in_document(buffer: str, text: TextIO, line: int) -> Iterator[tuple[int, Any]]:
    counted = end = 0  # `line` is that of the place `counted`; the last record stopped at `end`
    opening = ""  # of the large page whose rows are being read
    while True:
        start = (_BETWEEN_ROWS if opening else _BETWEEN_RECORDS).match(buffer, end).end()  # type: ignore[union-attr]
        line += buffer.count("\n", counted, start)
        counted = start
        if opening and buffer.startswith("]", start):  # what is left is the page without its rows
            buffer, counted, end, opening = opening + buffer[start:], 0, 0, ""
            continue
        try:
            record, end = _decode_at(buffer, start)
        except (ValueError, RecursionError) as error:
            rest = buffer[start:]
            if len(rest) >= LARGE_PAGE and not opening and (page := _PAGE_OPENING.match(rest)):
                opening, end = page[0].replace("\n", " "), start + page.end()
                continue
            if len(rest) < MAX_RECORD and (more := text.read(max(CHUNK, len(rest)))):
                buffer, counted, end = rest + more, 0, 0
                continue
            if rest or opening:
                line += buffer.count("\n", start, getattr(error, "pos", start))
                problem = getattr(error, "msg", "a value is too large").removesuffix(" at").lower()
                yield line, Refused(f"not valid JSON ({problem}), so nothing from this record on was read")
            return
        yield line, record
