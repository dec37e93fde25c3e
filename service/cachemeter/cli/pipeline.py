"""Reads the next batch while the last one is stored, and shows how far it has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.pool import ThreadPool
from typing import TypeVar

import typer

from cachemeter.files.reader import Reader
from cachemeter.files.row import FileRow
from cachemeter.files.totals import ExportedTotals
from cachemeter.words import counted

QUIET_START = 0.5  # seconds before any progress is shown

T = TypeVar("T")


def pipeline(reader: Reader, store: Callable[[list[FileRow]], T], totals: ExportedTotals | None = None) -> Iterator[T]:
    """What `store` returns for each batch, in order."""
    pending = None
    # Unlike an executor's, this pool's thread does not hold up Ctrl-C.
    with _progress(reader) if sys.stderr.isatty() else nullcontext(), ThreadPool(1) as pool:
        for batch in reader.batches(totals):
            if pending:
                yield pending.get()
            pending = pool.apply_async(store, [batch])
        if pending:
            yield pending.get()


def show_remarks(reader: Reader) -> None:
    for line in reader.remarks.lines():
        typer.echo(line, err=True)


def _progress(reader: Reader) -> AbstractContextManager[object]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    started = time.monotonic()

    def line() -> Table:
        grid = Table.grid(padding=(0, 1))
        if time.monotonic() - started >= QUIET_START:
            share = min(reader.position / reader.size, 1) if reader.size else None  # a pipe has no size
            bar = ProgressBar(total=None if share is None else 1, completed=share or 0, width=30)
            grid.add_row(bar, "" if share is None else f"{share:.0%}", f"{counted(reader.rows_read, 'row')} read")
        return grid

    return Live(get_renderable=line, console=Console(stderr=True), transient=True, redirect_stdout=False)
