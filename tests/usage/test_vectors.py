"""The vectors that every client must reproduce."""

import json
from functools import partial, reduce
from pathlib import Path

import pytest

from cachemeter.usage.records import read_records
from cachemeter_client.formats.sendable import fold, sendable
from tests.harness import NOW

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "replies.json").read_bytes())


def each(kind):
    return pytest.mark.parametrize("vector", VECTORS[kind], ids=lambda vector: vector["name"])


@each("replies")
def test_a_client_sends_only_counts_and_labels(vector):
    assert sendable(vector["reply"]) == vector["sendable"]


@each("replies")
def test_the_service_reads_the_same_call_from_a_reply_and_from_what_a_client_sends(vector):
    whole, sent = (read_records([vector[part]], "r", NOW) for part in ("reply", "sendable"))
    assert whole == sent
    expected = vector["call"]
    assert [{field: getattr(call, field) for field in expected} for call in sent.calls] == [expected] * bool(expected)


@each("streams")
def test_a_stream_folds_into_one_reply(vector):
    assert reduce(partial(fold, vector["api"]), vector["events"], None) == vector["reply"]
