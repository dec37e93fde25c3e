"""The one way that every command reads files."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from cachemeter.files import repeats, sources
from cachemeter.files.json_text import PageEnd
from cachemeter.files.one_file import FileReader
from cachemeter.files.options import ReadOptions
from cachemeter.files.remarks import Remarks
from cachemeter.files.row import FileRow
from cachemeter.files.totals import ExportedTotals
from cachemeter.store.staging import Staging

BATCH = 2500


class Reader:
    def __init__(self, paths: Iterable[Path], options: ReadOptions) -> None:
        self.options = options
        self.remarks = Remarks()
        self.rows_read = 0
        self._files = sources.find(paths)
        self.size = sum(file.size for file in self._files)
        self._size_done = 0
        self._open_file: BinaryIO | None = None

    @property
    def position(self) -> int:
        """How much of `size` has been read. Another thread may ask."""
        with suppress(OSError, ValueError):  # a pipe, or a file that has just been closed
            if file := self._open_file:
                return self._size_done + file.tell()
        return self._size_done

    def batches(self, totals: ExportedTotals | None = None) -> Iterator[list[FileRow]]:
        """Every call has an id. One without a time has `timed` False and `at` 0.

        Rows that add up many calls go to `totals`. Without it, a file of them is refused.
        """
        with closing(Staging()) as staging:
            rows = chain(self._rows(staging, totals), repeats.each_once(staging))
            while batch := list(islice(rows, BATCH)):
                self.rows_read += len(batch)
                self.remarks.compare_routes({row.call.route for row in batch})
                yield batch

    def _rows(self, staging: Staging, totals: ExportedTotals | None) -> Iterator[FileRow]:
        found, among_transcripts, idle_session = 0, False, None
        pages: set[PageEnd] = set()
        for file in self._files:
            reader = FileReader(file, self.options, self.remarks, staging, totals)
            with sources.opened(file.path, self.options.notation.encoding, self._note_open) as text:
                # Agents keep settings, indexes and the results of tools in .json files beside their transcripts.
                may_be_other = file.in_folder and sources.suffix(file.path) == ".json"
                yield from reader.rows(text, only_exports=may_be_other and (file.beside_logs or among_transcripts))
            self._size_done += file.size
            found += reader.counter.found
            pages |= reader.pages
            among_transcripts |= reader.is_transcript

            if not reader.counter.found and not reader.remarks.refused:
                if file.in_folder and among_transcripts:  # a session in which nothing was asked is no surprise
                    idle_session = idle_session or reader
                else:
                    reader.warn_of_no_calls()
        if totals:
            totals.finish()
        if idle_session and not found:
            idle_session.warn_of_no_calls()
        if pages == {PageEnd(has_more=True)}:
            self.remarks.warn("", 0, "the last page of the report is missing, since every page says has_more")

    def _note_open(self, file: BinaryIO) -> None:
        self._open_file = file
