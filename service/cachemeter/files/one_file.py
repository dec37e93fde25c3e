"""One file's records become calls, whatever their format."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TextIO

from cachemeter.files import exports, json_text, repeats, sources, table
from cachemeter.files.cells import Notation
from cachemeter.files.exports.base import LogFormat, LoggedCall, LoggedSpans, PeriodTotal, Remark
from cachemeter.files.exports.transcript import may_hold_counts
from cachemeter.files.ids import Ids
from cachemeter.files.remarks import Remarks
from cachemeter.files.row import FileRow
from cachemeter.files.totals import ExportedTotals
from cachemeter.formats.replies import is_litellm_entry
from cachemeter.store.staging import Staging
from cachemeter.times import MINUTE
from cachemeter.usage.bodies import Undecodable
from cachemeter.usage.call import Caveat, Code, Refused
from cachemeter.usage.paths import Json
from cachemeter.usage.records import read_calls

LONGEST_PAUSE = 15 * MINUTE  # between two lines of one reply
MAX_FIELDS_NAMED = 12

_FIELD_NAME = re.compile(r"[A-Za-z_$][\w.-]{0,39}", re.ASCII)  # any other key may be somebody's text
_NAMED_BY_FILE = "rows without a route count under the file's name; to tell routes apart, name their column route"


@dataclass(frozen=True)
class ReadOptions:
    """A row without a route takes `route`, else what its format offers, else the file's name if `route_by_file`."""

    now: float
    route_attributes: Sequence[str]
    route: str | None = None
    route_by_file: bool = True
    notation: Notation = Notation()  # noqa: RUF009 (it is frozen)


class _TotalsNotWanted(Refused):
    """It refuses the whole file."""


class FileReader:
    def __init__(
        self,
        file: sources.InputFile,
        options: ReadOptions,
        remarks: Remarks,
        staging: Staging,
        totals: ExportedTotals | None,
    ) -> None:
        self.name = sources.label(file.path)
        self.found = self.refused = 0
        self.is_transcript = False
        self.pages: set[json_text.PageEnd] = set()
        self._path = file.path
        self._options = options
        self._remarks = remarks
        self._staging = staging
        self._totals = totals
        self._ids = Ids(file.path, staging)
        self._file_route = sources.stem(file.path) if options.route_by_file and not options.route else None
        self._exports: dict[type[LogFormat], LogFormat] = {}
        self._last_export: LogFormat | None = None
        self._last_reply: tuple[list[FileRow], float] | None = None  # with its rank, if it is unfinished
        self._named_by_file = self._passed_over = False
        self._line = 0

    def rows(self, text: TextIO, only_exports: bool) -> Iterator[FileRow]:
        """Calls that may be logged again are left in the staging area. See `repeats`."""
        has_no_signature = exports.SIGNATURE_KEYS.isdisjoint
        for line, record in json_text.rows_of_pages(self._records(text)):
            self._line = line
            export = None if type(record) is not dict or has_no_signature(record) else self._export_of(record)
            if only_exports and not self._last_export:
                self._passed_over = True
                break
            try:
                for row in self._read_export(export, record) if export else self._read_record(record):
                    if row.call.id:
                        yield row
                    else:
                        yield from self._ids.wait(row, record)
            except _TotalsNotWanted as refusal:
                self._line = 0
                self._refuse(str(refusal))
                break
            except (Refused, Undecodable) as refusal:
                self._refuse(str(refusal))
        yield from self._ids.give()
        self._finish()

    def why_nothing(self) -> str:
        """For a file that gave neither a call nor a refusal."""
        if self._last_export:
            return str(self._last_export.lacks(self._last_export.a_call_is))
        if self._passed_over:
            return "a .json file beside other logs was passed over; to read it, name it"
        return "the file holds no call that a provider answered"

    def _records(self, text: TextIO) -> Iterator[tuple[int, Any]]:
        line = 1
        while (head := text.readline(json_text.CHUNK)).isspace() or head.startswith(("//", "```")):
            line += 1
        if not head:
            return iter(())
        named_json = sources.suffix(self._path) in (".json", ".jsonl", ".ndjson") and "\0" not in head
        named_table = sources.suffix(self._path) in (".csv", ".tsv")
        if named_json or (head.lstrip().startswith(("{", "[")) and not named_table):
            return json_text.records(head, text, line)
        return table.records(chain([head], text), self.name, line, self._options.notation)

    def _export_of(self, record: Json) -> LogFormat | None:
        for kind in exports.candidates(exports.SIGNATURE_KEYS.intersection(record)):
            export = self._exports.get(kind) or self._exports.setdefault(kind, kind(self._path))
            if export.claims(record):
                self.is_transcript |= export.is_transcript
                self._last_export = export
                return export
        return None

    def _read_record(self, record: Any) -> Sequence[FileRow]:
        """A record as `POST /v1/usage` takes it."""
        if type(record) is not dict:
            self._read_stand_in(record)
            return ()
        if self.is_transcript and not may_hold_counts(record):
            return ()
        # LiteLLM's entries have a better name than the file's: their model group.
        by_file = self._file_route and record.get("route") is None and not is_litellm_entry(record)
        try:
            rows = self._calls(record, self._file_route if by_file else self._options.route)
        except Refused as refusal:
            raise _not_understood(record) if refusal.code == Code.NO_INPUT_COUNT else refusal from None
        if by_file and not self._named_by_file:
            self._named_by_file = True
            self._warn(_NAMED_BY_FILE)
        return rows

    def _read_stand_in(self, value: object) -> None:
        if isinstance(value, json_text.PageEnd):
            self.pages.add(value)
        elif isinstance(value, Remark):
            self._warn(value.text)
        elif isinstance(value, json_text.CutShort) and self.is_transcript:  # it may be read while it is written
            self._warn(str(value))
        else:
            self._refuse(str(value) if isinstance(value, Refused) else "a record must be a JSON object")

    def _read_export(self, export: LogFormat, record: Json) -> Iterator[FileRow]:
        for finding in export.read(record):
            if isinstance(finding, LoggedCall):
                if record.get("route"):
                    finding.record["route"] = record["route"]
                yield from self._logged_call(export, finding)
            elif isinstance(finding, LoggedSpans):
                yield from self._spans(finding.export)
            elif isinstance(finding, PeriodTotal):
                self._period_total(export, finding)
            else:
                self._warn(finding.text)

    def _logged_call(self, export: LogFormat, logged: LoggedCall) -> Sequence[FileRow]:
        try:
            rows = self._calls(logged.record, self._options.route or logged.route)
        except Refused as refusal:
            lacking = refusal.code == Code.NO_INPUT_COUNT
            self._refuse(str(export.lacks("count of input tokens here") if lacking else refusal))
            return ()
        if not rows or logged.rank is None:
            return rows
        call = rows[0].call
        if not call.uncached + call.write + call.read:  # an agent logs a failed reply with counts of zero
            self.found -= len(rows)
            return ()
        if not call.id:
            return rows
        repeats.hold_reply(self._staging, rows, logged.rank)
        self._last_reply = (rows, logged.rank) if logged.unfinished else None
        return ()

    def _spans(self, export: Json) -> Iterator[FileRow]:
        from cachemeter.usage.otlp import export_records  # protobuf is slow to load, and few files need it

        for record in export_records(export, self._options.route_attributes):
            try:
                rows = self._calls(record, self._options.route or self._file_route)
            except Refused as refusal:
                self._refuse(str(refusal))
                continue
            for row in rows:
                yield from repeats.unless_span(self._staging, row)

    def _period_total(self, export: LogFormat, total: PeriodTotal) -> None:
        if self._totals is None:
            raise _TotalsNotWanted(
                f"this is {export.name}, whose rows add up many calls, and this command needs single calls. Use "
                "`cachemeter report` for its verdict, or `cachemeter reconcile` to set it beside the service's figures"
            )
        self.found += self._totals.add(total, self._options.route)

    def _calls(self, record: Json | Caveat, route: str | None) -> list[FileRow]:
        caveats: list[Caveat] = []
        try:
            calls = read_calls(record, route, caveats)
        except Refused as refusal:
            if refusal.code == Code.NO_ROUTE:  # the service's cure is a URL parameter
                raise Refused("route is missing: put it in the row, or pass --route NAME") from None
            raise
        for caveat in caveats:
            self._warn(caveat.reason)
        self.found += len(calls)
        if len(calls) == 1:
            return [FileRow(calls[0], self.name, self._line)]
        return [FileRow(call, self.name, self._line) for call in calls]

    def _finish(self) -> None:
        if self._totals:
            self._totals.end_file(self.name)
        if self._last_reply:
            rows, rank = self._last_reply
            for row in rows:
                row.growing = self._options.now - row.call.at < LONGEST_PAUSE
            repeats.hold_reply(self._staging, rows, rank)

    def _warn(self, reason: str) -> None:
        self._remarks.warn(self.name, self._line, reason)

    def _refuse(self, reason: str) -> None:
        self.refused += 1
        self._remarks.refuse(self.name, self._line, reason)


def _not_understood(record: Json) -> Refused:
    names = [key for key in record if _FIELD_NAME.fullmatch(key)][:MAX_FIELDS_NAMED]
    fields = f" Its fields are {', '.join(names)}." if names else ""
    return Refused(
        "no input token count was found, and the record is of no known export. Give a provider's whole reply or its "
        f"usage, and a stream as one record.{fields}"
    )
