"""Cursor's usage export. A row is one turn of the agent, which may hold many calls."""

import re
from collections.abc import Iterator

from cachemeter.economics.totals import Totals
from cachemeter.files.exports.base import CsvColumns, Extracted, LogFormat, PeriodTotal, Remark, count, first, moment
from cachemeter.usage.paths import Json

# The columns "Input (w/o Cache Write)" and "Input (w/ Cache Write)", which do not overlap.
_UNCACHED, _WRITE = "input_wo_cache_write", "input_w_cache_write"
_UNBILLED_KINDS = ("errored", "aborted")
_EFFORT = re.compile(r"(-(thinking|low|medium|high|xhigh)(-max)?)+$")
_CLAUDE = re.compile(r"^claude-([4-9](?:\.[0-9]+)?)-([a-z]+)")  # Cursor puts the version in front of the family


class CursorExport(LogFormat):
    name = "a Cursor usage export"
    expected_record = "row with token counts"
    signatures = ({_UNCACHED}, {_WRITE})
    csv_columns = CsvColumns(counts=f"{_UNCACHED} {_WRITE} cache_read", times="date", texts="kind model user")

    def read(self, row: Json) -> Iterator[Extracted]:
        cure = "it needs Date, Input (w/ Cache Write), Input (w/o Cache Write) and Cache Read"
        self.require_columns(row, ("date", _UNCACHED, _WRITE, "cache_read"), cure)
        if str(row.get("kind")).lower().startswith(_UNBILLED_KINDS):
            yield Remark("a row that failed and was not charged was left out")
            return
        tokens = Totals(uncached=count(row, _UNCACHED), write=count(row, _WRITE), read=count(row, "cache_read"))
        key = first(row, "user") or "cursor"
        model = _CLAUDE.sub(r"claude-\2-\1", _EFFORT.sub("", str(row.get("model") or "")))
        yield PeriodTotal(moment(row, "date"), None, "", str(key), model, tokens)
