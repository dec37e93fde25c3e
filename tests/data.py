"""Recorded provider replies and real traffic, which are kept outside the repository."""

import gzip
import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"


def path(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"the recorded data set {name} is not in {FOLDER}")
    return FOLDER / name


def rows(name):
    with (gzip.open if name.endswith(".gz") else open)(path(name), "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
