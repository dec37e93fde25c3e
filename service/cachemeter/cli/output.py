"""Printing for people and for programs."""

import shlex
from collections.abc import Sequence
from difflib import get_close_matches
from textwrap import fill

import msgspec
import typer

from cachemeter import UserError

MAX_ROUTES_NAMED = 10
MAX_NAMES = 5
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


def printable(text: str) -> str:
    """For text from the configuration, where nothing keeps control characters out."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_NAMES]) + (" and others" if len(names) > MAX_NAMES else "")


def explain_command(route: str, *options: str) -> str:
    end_of_options = ["--"] if route.startswith("-") else []
    return shlex.join(["cachemeter", "explain", *options, *end_of_options, route])


def check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise UserError("give either --json or --csv, not both")
