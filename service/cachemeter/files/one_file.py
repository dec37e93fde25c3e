"""Splits one file into records, and tells the format of each."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TextIO

from cachemeter.files import exports, json_text, sources, table
from cachemeter.files.counting import CallCounter, TotalsNotWanted
from cachemeter.files.exports.base import LogFormat, MissingColumn, Remark
from cachemeter.files.exports.transcript import may_hold_counts
from cachemeter.files.ids import Ids
from cachemeter.files.options import ReadOptions
from cachemeter.files.remarks import FileRemarks, Remarks
from cachemeter.files.row import FileRow
from cachemeter.files.totals import ExportedTotals
from cachemeter.store.staging import Staging
from cachemeter.usage.bodies import Undecodable
from cachemeter.usage.call import Refused
from cachemeter.usage.paths import Json


class FileReader:
    def __init__(
        self,
        file: sources.InputFile,
        options: ReadOptions,
        remarks: Remarks,
        staging: Staging,
        totals: ExportedTotals | None,
    ) -> None:
        self.remarks = FileRemarks(remarks, sources.label(file.path))
        self.counter = CallCounter(file.path, options, self.remarks, staging, totals)
        self.is_transcript = False
        self.pages: set[json_text.PageEnd] = set()
        self._path = file.path
        self._notation = options.notation
        self._ids = Ids(file.path, staging)
        self._exports: dict[type[LogFormat], LogFormat] = {}
        self._last_export: LogFormat | None = None
        self._passed_over = False

    def rows(self, text: TextIO, only_exports: bool) -> Iterator[FileRow]:
        """The file's calls, but for those that may be logged again, which `repeats` holds back.

        With `only_exports`, a file is passed over unless its first record is of a known format.
        """
        has_no_signature = exports.SIGNATURE_KEYS.isdisjoint
        remarks = self.remarks
        for line, record in json_text.rows_of_pages(self._records(text)):
            remarks.line = line
            export = None if type(record) is not dict or has_no_signature(record) else self._export_of(record)
            if only_exports and not self._last_export:
                self._passed_over = True
                break
            try:
                for row in self.counter.of_export(export, record) if export else self._read_other(record):
                    if row.call.id:
                        yield row
                    else:
                        yield from self._ids.add(row, record)
            except TotalsNotWanted as refusal:
                remarks.line = 0
                remarks.refuse(str(refusal))
                break
            except MissingColumn as refusal:
                remarks.line = 0
                remarks.refuse(str(refusal))
            except (Refused, Undecodable) as refusal:
                remarks.refuse(str(refusal))
        yield from self._ids.flush()
        self.counter.finish()

    def warn_of_no_calls(self) -> None:
        """For a file that gave neither a call nor a refusal."""
        self.remarks.line = 0
        if self._last_export:
            self.remarks.warn(str(self._last_export.lacks(self._last_export.expected_record)))
        elif self._passed_over:
            self.remarks.warn("a .json file beside other logs was passed over; to read it, name it")
        else:
            self.remarks.warn("the file holds no call that a provider answered")

    def _records(self, text: TextIO) -> Iterator[tuple[int, Any]]:
        line, head = json_text.first_line(text)
        if not head:
            return iter(())
        named_json = sources.suffix(self._path) in (".json", ".jsonl", ".ndjson") and "\0" not in head
        named_table = sources.suffix(self._path) in (".csv", ".tsv")
        if named_json or (head.lstrip().startswith(("{", "[")) and not named_table):
            return json_text.records(head, text, line)
        return table.records(chain([head], text), self.remarks.file, line, self._notation)

    def _export_of(self, record: Json) -> LogFormat | None:
        for kind in exports.candidates(exports.SIGNATURE_KEYS.intersection(record)):
            export = self._exports.get(kind) or self._exports.setdefault(kind, kind(self._path))
            if export.claims(record):
                self.is_transcript |= export.is_transcript
                self._last_export = export
                return export
        return None

    def _read_other(self, value: object) -> Sequence[FileRow]:
        """A record of no export's format, or what a decoder put in a record's place."""
        if type(value) is dict:
            if not self.is_transcript or may_hold_counts(value):
                return self.counter.of_record(value)
        elif isinstance(value, json_text.PageEnd):
            self.pages.add(value)
        elif isinstance(value, Remark):
            self.remarks.warn(value.text)
        elif isinstance(value, json_text.CutShort) and self.is_transcript:  # it may be read while it is written
            self.remarks.warn(str(value))
        else:
            self.remarks.refuse(str(value) if isinstance(value, Refused) else "a record must be a JSON object")
        return ()
