"""CSV and its kin become numbered records, with what spreadsheets put around the rows left out."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from cachemeter import UserError
from cachemeter.files.cells import Ambiguous, Spelling
from cachemeter.files.columns import Columns, is_header
from cachemeter.files.remarks import LeftOut
from cachemeter.usage.call import Refused

MAX_TITLE_LINES = 50

_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum):?[\W\d]*", re.IGNORECASE)  # and then only numbers
_DECORATION = re.compile(r"[-=_*\s\0]*|#[^\0]*\0*")  # an empty row, a rule or a comment

csv.field_size_limit(2**25)  # a column may hold whole prompts


def records(lines: Iterator[str], name: str, first: int, spelling: Spelling) -> Iterator[tuple[int, Any]]:
    """`first` is the number of the first line. A `Refused` stands in for a row that is broken."""
    header_line, delimiter, header = _find_header(lines, name, first)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line
    try:
        columns = Columns(header, spelling)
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
                yield line, LeftOut("a row of totals is not a call, so it was left out")
            elif len(cells) < columns.width or any(map(str.strip, cells[len(header) :])):
                cure = "fill it up" if len(cells) < columns.width else f"quote the cells that hold {delimiter!r}"
                yield line, Refused(f"the row has {len(cells)} cells and the header {columns.width}; {cure}")
            else:
                yield line, columns.record(cells)
    except Ambiguous as doubt:
        raise UserError(f"{name}, line {line}: {doubt}.") from None


def _find_header(lines: Iterator[str], name: str, first: int) -> tuple[int, str, list[str]]:
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES), first):
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                if is_header(cells := next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])):
                    return number, delimiter, cells
    raise UserError(
        f"{name} is not JSON, and has no CSV header with a column of input tokens. Name the columns input_tokens "
        "(not from the cache), cache_creation and cache_read. If they are so named, the file is not UTF-8: "
        "name its encoding, as in --encoding utf-16."
    )
