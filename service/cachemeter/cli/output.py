"""Printing for people and for programs."""

from textwrap import fill

import msgspec
import typer

WIDTH = 100


def show_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def paragraph(text: str, indent: str = "") -> str:
    return fill(text, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
