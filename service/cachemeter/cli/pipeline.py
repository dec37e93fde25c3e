"""Reads the next batch while the last one is stored, and shows how far it has come."""

import sys
from collections.abc import Callable, Iterator
from multiprocessing.pool import ThreadPool
from typing import TypeVar

import typer

from cachemeter.files.reader import Reader
from cachemeter.files.row import Row
from cachemeter.words import counted

T = TypeVar("T")


def pipeline(reader: Reader, store: Callable[[list[Row]], T]) -> Iterator[T]:
    """What `store` returns for each batch, in order."""
    rows, pending = 0, None
    try:
        with ThreadPool(1) as pool:  # unlike an executor's, its thread does not hold up Ctrl-C
            for batch in reader.batches():
                if pending:
                    yield pending.get()
                pending = pool.apply_async(store, [batch])
                rows += len(batch)
                _show(f"{counted(rows, 'row')} read")
            if pending:
                yield pending.get()
    finally:
        _show("")


def show_remarks(reader: Reader) -> None:
    for line in reader.remarks.lines():
        typer.echo(line, err=True)


def _show(progress: str) -> None:
    if sys.stderr.isatty():
        typer.echo(f"\r{progress:<40}\r", err=True, nl=False)
