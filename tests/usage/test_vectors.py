"""The vectors that every client must reproduce."""

import json
from functools import partial, reduce
from pathlib import Path

import pytest

from cachemeter_client.formats.sendable import fold, sendable

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "replies.json").read_bytes())


def each(kind):
    return pytest.mark.parametrize("vector", VECTORS[kind], ids=lambda vector: vector["name"])


@each("replies")
def test_a_client_sends_only_counts_and_labels(vector):
    assert sendable(vector["reply"]) == vector["sendable"]


@each("streams")
def test_a_stream_folds_into_one_reply(vector):
    assert reduce(partial(fold, vector["api"]), vector["events"], None) == vector["reply"]
