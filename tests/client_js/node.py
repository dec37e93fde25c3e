"""Node, and the TypeScript client built for it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.programs import clean_environment, find

PACKAGE = Path(__file__).parents[2] / "client-js"
OLDEST_NODE = (20, 15)


def run(program, *arguments, cwd=PACKAGE, stdin=None, **variables):
    """Run `node` or `npm` to its end, and return what it printed."""
    command = [find(program), *map(str, arguments)]
    environment = clean_environment(**variables)
    done = subprocess.run(command, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-20_000:]
    return done.stdout


def run_module(source, given=None, **variables):
    """Run an ES module beside the client's own tests. It finds `given` under that name."""
    preamble = 'const given = await (await import("node:stream/consumers")).json(process.stdin);'
    arguments = ["--input-type=module", "--eval", preamble + source]
    return run("node", *arguments, cwd=PACKAGE / "test", stdin=json.dumps(given), **variables)


def build():
    """Build the package, with its tools at the versions of the lock file."""
    version = run("node", "--version").strip()
    if tuple(map(int, version[1:].split(".")[:2])) < OLDEST_NODE:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Node is {version}, and the client needs 20.15")
    installed = PACKAGE / "node_modules" / ".package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < (PACKAGE / "package-lock.json").stat().st_mtime:
        run("npm", "ci", "--include=dev", "--ignore-scripts")
    run("node", "build.mjs")
