"""The command that finds what would break the cache in some requests, before they are ever sent."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from cachemeter import UserError
from cachemeter.cli.file_options import Encoding, offline_settings, read_encoding
from cachemeter.cli.options import AsJson, Config

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Request bodies as JSON, in the order sent. - is standard input."),
]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="The model of requests that name none.")]
Show = Annotated[bool, typer.Option("--show", help="Print the prompt's text around each change.")]


def check(
    files: Files,
    model: Model = None,
    show: Show = False,
    as_json: AsJson = False,
    config: Config = None,
    encoding: Encoding = None,
) -> None:
    """Check that what repeats in some requests would be read from the cache.

    It exits with 1 on a finding. It needs no service, key or network.
    """
    from cachemeter.check import checking, report, requests
    from cachemeter.cli import output

    values = _values(files, read_encoding(encoding))
    found = checking.check(requests.read_requests(values, model, offline_settings(config)), show)
    if as_json:
        output.show_json(found)
    else:
        typer.echo(report.as_text(found))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for annotation in report.annotations(found):
            typer.echo(annotation, err=as_json)
    if found.findings:
        raise typer.Exit(1)


def _values(paths: list[Path], encoding: str) -> Iterator[tuple[str, int, object]]:
    """A file that is named twice is a request that is sent twice."""
    from cachemeter.files import json_text, sources

    for file in (file for path in paths for file in sources.find([path])):
        name, found = sources.label(file.path), False
        with sources.opened(file.path, encoding) as text:
            first_line, head = json_text.first_line(text)
            for line, value in json_text.records(head, text, first_line):
                if isinstance(value, Exception):
                    raise UserError(f"{name}, line {line}: {value}")
                found = True
                yield name, line, value
        if not found:
            raise UserError(f"{name} holds no request")
