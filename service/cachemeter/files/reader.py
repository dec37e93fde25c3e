"""The one way that every command reads files."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import msgspec

from cachemeter.files import json_text, sources, table, transcripts
from cachemeter.files.cells import Spelling
from cachemeter.files.ids import Ids
from cachemeter.files.remarks import LeftOut, Remarks
from cachemeter.files.row import Row
from cachemeter.store.spill import Spill
from cachemeter.usage import litellm
from cachemeter.usage.call import Refused
from cachemeter.usage.paths import Json
from cachemeter.usage.prefix import Block
from cachemeter.usage.records import read_record

BATCH = 2500

_NO_ROUTE = "rows without a route count under the file's name; to tell routes apart, name their column route"


class Reader:
    """Rows without a route take `route`, else their project, else the file's name if `route_by_file` allows."""

    def __init__(
        self, paths: Iterable[Path], route: str | None, spelling: Spelling, now: float, route_by_file: bool
    ) -> None:
        self.remarks = Remarks()
        self.now = now
        self._files = sources.find(paths)
        self._route = route
        self._spelling = spelling
        self._route_by_file = route_by_file

    def batches(self) -> Iterator[list[Row]]:
        """Every call has an id. One without a time has `timed` False and `at` 0."""
        with closing(Spill()) as spill:
            plain = chain.from_iterable(self._read(file, spill) for file in self._files)
            rows = chain(plain, transcripts.replies(spill))
            while batch := list(islice(rows, BATCH)):
                yield batch

    def _read(self, file: Path, spill: Spill) -> Iterator[Row]:
        """A transcript's replies are left in `spill`, since a later line or file may complete them."""
        name = sources.label(file)
        route = self._route or (sources.stem(file) if self._route_by_file else None)
        ids, named_by_file = Ids(file, spill), False
        transcript = None
        with sources.opened(file, self._spelling.encoding) as text:
            for line, record in self._records(file, text):
                if type(record) is not dict:
                    # A transcript is often read while it is being written.
                    harmless = isinstance(record, (LeftOut, json_text.CutShort) if transcript else LeftOut)
                    reason = str(record) if isinstance(record, Exception) else "a record must be a JSON object"
                    (self.remarks.warn if harmless else self.remarks.refuse)(name, line, reason)
                    continue
                if "type" in record and transcripts.is_line(record, after_another=bool(transcript)):
                    transcript = transcript or transcripts.Transcript(file, self._route, spill)
                    reply = transcripts.as_record(record)
                    row = self._row(reply, transcript.route(record), name, line) if reply else None
                    if row and transcript.take(row, record):
                        continue
                else:  # LiteLLM's entries have a better name than the file's: their model group
                    row = self._row(record, self._route if litellm.is_entry(record) else route, name, line)
                    if row and not (named_by_file or self._route) and "route" not in record and row.call.route == route:
                        named_by_file = True
                        self.remarks.warn(name, line, _NO_ROUTE)
                if row and row.call.id:
                    yield row
                elif row and ids.wait(row, record) == BATCH:
                    yield from ids.give()
        yield from ids.give()
        if transcript:
            transcript.close(self.now)

    def _records(self, file: Path, text: TextIO) -> Iterator[tuple[int, Any]]:
        line = 1
        while (head := text.readline(json_text.CHUNK)).isspace() or head.startswith(("//", "```")):
            line += 1
        if not head:
            return iter(())
        named_json = sources.suffix(file) in (".json", ".jsonl", ".ndjson") and "\0" not in head
        named_table = sources.suffix(file) in (".csv", ".tsv")
        if named_json or (head.lstrip().startswith(("{", "[")) and not named_table):
            return json_text.records(head, text, line)
        return table.records(chain([head], text), sources.label(file), line, self._spelling)

    def _row(self, record: Json, route: str | None, name: str, line: int) -> Row | None:
        warnings: list[str] = []
        try:
            call = read_record(record, route, warnings)
        except Refused as refusal:
            self.remarks.refuse(name, line, str(refusal))
            return None
        for warning in warnings:
            self.remarks.warn(name, line, warning)
        if call is None:
            return None
        blocks = msgspec.convert(record["prefix"], list[Block], strict=False) if call.prefix else None
        return Row(call, name, line, blocks)
