"""Turns a reply, its request and the app's tags into a line for the service."""

import json
import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cachemeter_client._log import Drops
from cachemeter_client.formats.fingerprints import Fingerprinter
from cachemeter_client.formats.replies import FIELDS, LITELLM_FIELDS, first_at
from cachemeter_client.formats.requests import EmptyRequest, UnreadableRequest, read_prompt
from cachemeter_client.formats.sendable import Record, fields_of, label, sendable

_ID = FIELDS["langchain_id"] + FIELDS["id"] + LITELLM_FIELDS["id"]  # LangChain makes up the `id` of its messages
_TIME = FIELDS["timestamp"] + LITELLM_FIELDS["started"]
_TAGS = frozenset(name for name, paths in FIELDS.items() if (name,) in paths)
_BLOCK_FIELDS = ("name", "hash", "bytes")

_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class RequestSummary(NamedTuple):
    """All of a request that may leave the app."""

    prefix: Record | None = None
    model: str | None = None
    cache_ttl: str | None = None


class Recorder:
    """No method raises: what goes wrong is logged."""

    def __init__(self, put: Callable[[bytes], None], drops: Drops, salt: str) -> None:
        self.drops = drops
        self._put = put
        self._fingerprinter = Fingerprinter(salt)

    def describe(self, request: object, *, may_be_empty: bool = False) -> RequestSummary:
        if request is None:
            return RequestSummary()
        try:
            prompt = read_prompt(request)
            return RequestSummary(self._fingerprinter.prefix(prompt), prompt.model, prompt.cache_ttl)
        except Exception as error:  # the counts are still worth having
            reason = str(error) if isinstance(error, UnreadableRequest) else type(error).__name__
            if not (may_be_empty and isinstance(error, EmptyRequest)):
                self.drops.warn(f"cachemeter sends a call without its fingerprint: {reason}")
            return RequestSummary()

    def queue(self, reply: object, tags: Mapping[str, object], request: RequestSummary) -> None:
        try:
            self._put(encode_record(reply, tags, request))
        except Exception as error:
            self.drops.add_error(error)


def encode_record(reply: object, tags: Mapping[str, object], request: RequestSummary) -> bytes:
    """One line of JSON, with an id and a time, so that a late or repeated send counts once and on time."""
    record = sendable(reply)
    if reply_id := first_at(record, _ID):
        record["id"] = reply_id
    if request.model and not first_at(record, FIELDS["model"]):
        record["model"] = label(request.model)
    if request.cache_ttl:
        record.setdefault("cache_ttl", request.cache_ttl)
    for name, value in tags.items():
        if name in _TAGS and (kept := label(value)) is not None:
            record[name] = kept
    if prefix := _listed(tags.get("prefix")) or request.prefix or _listed(fields_of(reply).get("prefix")):
        record["prefix"] = prefix
    if not record.get("id"):
        record["id"] = os.urandom(16).hex()
    if not first_at(record, _TIME):
        record["timestamp"] = time.time()
    return _to_json(record).encode() + b"\n"


def _listed(blocks: object) -> list[Record] | None:
    """A list of blocks that the app hashed itself."""
    if not isinstance(blocks, list | tuple):
        return None
    return [{key: label(value) for key, value in fields_of(block).items() if key in _BLOCK_FIELDS} for block in blocks]
