"""Printing for people and for programs."""

from difflib import get_close_matches
from textwrap import fill

import msgspec
import typer

from cachemeter import UserError

MAX_ROUTES_NAMED = 10
WIDTH = 100


def show_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def paragraph(text: str, indent: str = "") -> str:
    return fill(text, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def no_calls(name: str, others: set[str]) -> UserError:
    nearest = ", ".join(get_close_matches(name, others, MAX_ROUTES_NAMED, cutoff=0))
    more = f" and {len(others) - MAX_ROUTES_NAMED:,} more" if len(others) > MAX_ROUTES_NAMED else ""
    cure = f"Routes with calls: {nearest}{more}" if others else "Look further back with --window or --from"
    return UserError(f"found no calls of the route {name!r}. {cure}.")
