"""CSV files become numbered records, with what spreadsheets put around the rows left out."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from cachemeter import UserError
from cachemeter.files.cells import Ambiguous, Notation
from cachemeter.files.columns import Columns, read_header
from cachemeter.files.exports.base import Remark
from cachemeter.usage.call import Refused

MAX_TITLE_LINES = 50

_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum):?[\W\d]*", re.IGNORECASE)  # and then only numbers
_DECORATION = re.compile(r"[-=_*`\s\0]*|#[^\0]*\0*")  # an empty row, a rule, a fence or a comment

csv.field_size_limit(2**25)  # a column may hold whole prompts


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    columns: Columns


def records(lines: Iterator[str], name: str, first: int, notation: Notation) -> Iterator[tuple[int, Any]]:
    """`first` is the number of the first line. A `Refused` stands in for a row that is broken."""
    header_line, delimiter, header, columns = _find_header(lines, name, first, notation)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line
    try:
        while True:
            line = header_line + rows.line_num + 1
            try:
                cells = next(rows)
            except StopIteration:
                return
            except csv.Error:
                last = header_line + rows.line_num
                yield line, Refused(f"a quote is out of place, so nothing from here to line {last} was read")
                continue
            joined = "\0".join(cells)
            if cells == header or _DECORATION.fullmatch(joined):
                continue
            if _TOTAL.fullmatch(joined.lstrip("\0")):
                yield line, Remark("a row of totals is not a call, so it was left out")
            elif len(cells) < columns.width or (len(cells) > len(header) and "".join(cells[len(header) :]).strip()):
                cure = "fill it up" if len(cells) < columns.width else f"quote the cells that hold {delimiter!r}"
                yield line, Refused(f"the row has {len(cells)} cells and the header {columns.width}; {cure}")
            else:
                yield line, columns.record(cells)
    except Ambiguous as doubt:
        raise UserError(f"{name}, line {line}: {doubt}.") from None


def _find_header(lines: Iterator[str], name: str, first: int, notation: Notation) -> _Header:
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES), first):
        for delimiter in ",;\t|":
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if columns := read_header(cells, notation):
                    return _Header(number, delimiter, cells, columns)
            except csv.Error:
                continue
            except Ambiguous as doubt:
                raise UserError(f"{name}, line {number}: {doubt}.") from None
    raise UserError(
        f"{name} is not JSON or a known export, and has no CSV header with a column of input tokens. If each row is "
        "one call, name the columns input_tokens (not from the cache), cache_creation and cache_read; totals under "
        "those names would be priced as very long calls. If the file is not UTF-8, name its encoding, as in "
        "--encoding utf-16."
    )
