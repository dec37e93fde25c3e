"""Tables for a terminal, and CSV for a spreadsheet. In both, users' text stays text."""

import csv
import io
import re
import shutil
from collections.abc import Iterable, Sequence

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cachemeter.cli.output import WIDTH, paragraph

_GAP = 2
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[-=+@])")


def lay_out(
    header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1, width: int = WIDTH
) -> list[str]:
    """The header, then each row. The first cell is a name, and the cells after the `text_columns` are numbers."""
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    width = max(width, shutil.get_terminal_size().columns)
    room = max(width - sum(widths[1:]) - _GAP * len(widths[1:]), cell_len(header[0]))
    columns = (
        Column(Text(title), justify="left" if place < text_columns else "right", no_wrap=True)
        for place, title in enumerate(header)
    )
    table = Table(*columns, box=None, padding=(0, _GAP, 0, 0), pad_edge=False)
    # A long name gets a line of its own, since one that is cut or folded could not be copied into `explain`.
    long_names = [name if cell_len(name) > room else "" for name, *_ in rows]
    for (name, *cells), long_name in zip(rows, long_names, strict=True):
        table.add_row(Text("" if long_name else name), *map(Text, cells))

    text = io.StringIO()
    Console(file=text, width=sum(widths) + _GAP * len(widths), height=1, force_terminal=False).print(table)
    title, *lines = (line.rstrip() for line in text.getvalue().removesuffix("\n").split("\n"))
    return [
        title,
        *(f"{paragraph(name)}\n{line}" if name else line for name, line in zip(long_names, lines, strict=True)),
    ]


def show_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in (header, *rows))
    typer.echo(text.getvalue().encode(), nl=False)


def label_columns(labelled: Iterable[dict[str, str]], other_columns: Iterable[str]) -> dict[str, str]:
    """The title of each label's column. It is the label's name, unless another column has that."""
    taken = set(other_columns)
    names = sorted({name for labels in labelled for name in labels})
    return {name: f"label_{name}" if name in taken else name for name in names}


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = ", ".join(value)
    if isinstance(value, str):
        # A spreadsheet would run it as a formula, and one that splits on semicolons would run what follows one.
        return _FORMULA.sub("'", value)
    return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
