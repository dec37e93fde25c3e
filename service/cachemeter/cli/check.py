"""The command that finds what would break the cache in some requests, before they are ever sent."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from cachemeter import UserError
from cachemeter.cli.options import AsJson, Config

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Request bodies as JSON, in the order sent. - is standard input."),
]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="The model of requests that name none.")]
Show = Annotated[bool, typer.Option("--show", help="Print the prompt's text around each change.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="Such as utf-16.")]


def check(
    files: Files,
    model: Model = None,
    show: Show = False,
    as_json: AsJson = False,
    config: Config = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Check that what repeats in some requests would be read from the cache.

    It exits with 1 on a finding. It needs no service, key or network.
    """
    import os

    from cachemeter.check import checking, report, requests
    from cachemeter.cli import output
    from cachemeter.cli.file_options import offline_settings

    found = checking.check(requests.read_requests(_values(files, encoding), model, offline_settings(config)), show)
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
    import codecs

    from cachemeter.files import json_text, sources

    try:
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        "".encode(encoding)  # some codecs are not for text
    except LookupError:
        raise UserError("--encoding must be a name such as utf-8, utf-16 or cp1252") from None
    for file in (file for path in paths for file in sources.find([path])):
        name, found = sources.label(file.path), False
        with sources.opened(file.path, encoding) as text:
            first_line = 1
            while (head := text.readline(json_text.CHUNK)).isspace():
                first_line += 1
            for line, value in json_text.records(head, text, first_line):
                if isinstance(value, Exception):
                    raise UserError(f"{name}, line {line}: {value}")
                found = True
                yield name, line, value
        if not found:
            raise UserError(f"{name} holds no request")
