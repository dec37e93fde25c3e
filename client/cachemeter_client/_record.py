"""Turns a reply, its request and the app's tags into a line for the service."""

import json
import os
import time
from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any, NamedTuple

from cachemeter_client._log import Drops
from cachemeter_client._outbox import Outbox
from cachemeter_client.formats.fingerprints import Fingerprinter
from cachemeter_client.formats.replies import FIELDS, LITELLM_FIELDS, first_at
from cachemeter_client.formats.requests import EmptyRequest, Prompt, UnreadableRequest, read_prompt
from cachemeter_client.formats.sendable import Record, fields_of, label, sendable

_ID = FIELDS["langchain_id"] + FIELDS["id"] + LITELLM_FIELDS["id"]  # LangChain makes up the `id` of its messages
_TIME = FIELDS["timestamp"] + LITELLM_FIELDS["started"]
_TAGS = frozenset(name for name, paths in FIELDS.items() if (name,) in paths)
_BLOCK_FIELDS = ("name", "hash", "bytes")

_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class HeldRequest(NamedTuple):
    """A request that the app can no longer change."""

    content: object  # a `Prompt`, or what `read_prompt` makes one of
    size: int  # in characters


class Recorder:
    """No method raises: what goes wrong is logged."""

    def __init__(self, outbox: Outbox, drops: Drops, salt: str) -> None:
        self.drops = drops
        self._outbox = outbox
        self._fingerprinter = Fingerprinter(salt)

    def hold(self, request: Any, *, may_be_empty: bool = False) -> HeldRequest | None:
        """Do no more with a request than must be done before the app goes on. JSON text can be parsed later."""
        is_invoke_model = type(request) is dict and "modelId" in request
        body = request.get("body") if is_invoke_model else request
        if isinstance(body, str | bytes):
            return HeldRequest(copy(request), len(body))
        if request is None or not (prompt := self._read(request, may_be_empty)):
            return None
        return HeldRequest(prompt, sum([len(block.spelling) for block in prompt.blocks]))

    def queue(self, reply: object, tags: Mapping[str, object], request: HeldRequest | None) -> None:
        with self.drops.on_error():
            own_prefix = tags.get("prefix") or (None if request else fields_of(reply).get("prefix"))
            put_record = partial(self._put, _record_of(reply, tags, own_prefix), request)
            if not self._outbox.postpone(put_record, request.size if request else 0):
                put_record()

    def _put(self, record: Record, request: HeldRequest | None) -> None:
        """What the request shows fills in only what the record does not say."""
        with self.drops.on_error():
            if request and (prompt := self._read(request.content)):
                if prompt.model and not first_at(record, FIELDS["model"]):
                    record["model"] = label(prompt.model)
                if cache_ttl := prompt.cache_ttl:
                    record.setdefault("cache_ttl", cache_ttl)
                record.setdefault("prefix", self._fingerprinter.prefix(prompt))
            self._outbox.put(_to_json(record).encode() + b"\n")

    def _read(self, request: object, may_be_empty: bool = False) -> Prompt | None:
        try:
            return request if isinstance(request, Prompt) else read_prompt(request)
        except Exception as error:  # the counts are still worth having
            reason = str(error) if isinstance(error, UnreadableRequest) else type(error).__name__
            if not (may_be_empty and isinstance(error, EmptyRequest)):
                self.drops.warn(f"cachemeter sends a call without its fingerprint: {reason}")
            return None


def _record_of(reply: object, tags: Mapping[str, object], own_prefix: object) -> Record:
    """What may be sent of a reply. It has an id and a time, so that a late or repeated send counts once and on time."""
    record = sendable(reply)
    if reply_id := first_at(record, _ID):
        record["id"] = reply_id
    for name, value in tags.items():
        if name in _TAGS and (kept := label(value)) is not None:
            record[name] = kept
    if own_prefix and isinstance(own_prefix, list | tuple):  # blocks that the app hashed itself
        blocks = map(fields_of, own_prefix)
        record["prefix"] = [{key: label(block[key]) for key in _BLOCK_FIELDS if key in block} for block in blocks]
    if not record.get("id"):
        record["id"] = os.urandom(16).hex()
    if not first_at(record, _TIME):
        record["timestamp"] = time.time()
    return record
