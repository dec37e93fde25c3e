"""Turns a reply and the app's tags into a line for the service."""

import json
import os
import time
from collections.abc import Mapping

from cachemeter_client.formats.replies import FIELDS, LITELLM_FIELDS, first_at
from cachemeter_client.formats.sendable import Record, counts, fields_of, label, sendable

__all__ = ["Record", "counts", "encode_record", "sendable"]

_ID = FIELDS["langchain_id"] + FIELDS["id"] + LITELLM_FIELDS["id"]  # LangChain makes up the `id` of its messages
_TIME = FIELDS["timestamp"] + LITELLM_FIELDS["started"]
_TAGS = frozenset(name for name, paths in FIELDS.items() if (name,) in paths)
_BLOCK_FIELDS = ("name", "hash", "bytes")

_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def encode_record(reply: object, tags: Mapping[str, object]) -> bytes:
    """One line of JSON, with an id and a time, so that a late or repeated send counts once and on time."""
    record = sendable(reply)
    if reply_id := first_at(record, _ID):
        record["id"] = reply_id
    for name, value in tags.items():
        if name in _TAGS and (kept := label(value)) is not None:
            record[name] = kept
    if prefix := _prefix(tags.get("prefix") or fields_of(reply).get("prefix")):
        record["prefix"] = prefix
    if not record.get("id"):
        record["id"] = os.urandom(16).hex()
    if not first_at(record, _TIME):
        record["timestamp"] = time.time()
    return _to_json(record).encode() + b"\n"


def _prefix(blocks: object) -> list[Record] | None:
    if not isinstance(blocks, list | tuple):
        return None
    return [{key: label(value) for key, value in fields_of(block).items() if key in _BLOCK_FIELDS} for block in blocks]
