import json
import os
import sys
from functools import cache
from typing import NamedTuple

import pytest
import typer.main

from cachemeter.cli import main
from tests.programs import Server

built_once = cache(typer.main.get_command)  # building every option takes as long as most commands


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(typer.main, "get_command", built_once)
    for name in [name for name in os.environ if name.startswith("CACHEMETER_")]:
        monkeypatch.delenv(name)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cachemeter", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def report(run):
    """The rows of `report --json`, by route."""

    def report(*arguments):
        result = run("report", "--json", *arguments)
        assert result.status == 0, result.err
        return {row["route"]: row for row in json.loads(result.out)["routes"]}

    return report


@pytest.fixture
def write(tmp_path):
    """Writes text as it is, a dict as an indented document, or records as JSON Lines."""

    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content, indent=2) if isinstance(content, dict) else content
        text = content if isinstance(content, str) else "".join(json.dumps(record) + "\n" for record in content)
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, so each test uses routes of its own. Its batches are small, so that `import` must split its own."""
    server = Server(tmp_path_factory.mktemp("server"), 'keep_calls = "400d"\nmax_records = 2000').start()
    yield server
    server.kill()
    server.http.close()
