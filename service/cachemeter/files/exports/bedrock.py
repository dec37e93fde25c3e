"""Amazon Bedrock's model invocation logs."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from cachemeter.files import sources
from cachemeter.files.exports.base import (
    Extracted,
    LogFormat,
    LoggedCall,
    Remark,
    as_object,
    as_objects,
    count,
    first,
    optional_object,
)
from cachemeter.files.json_text import MAX_RECORD
from cachemeter.usage.call import Refused
from cachemeter.usage.paths import Json

_ROLE_OR_USER = re.compile(r":(?:assumed-role|user)/([^/]+)")
_USAGE_IN_EVENT = ("usage", "message.usage", "metadata.usage", "amazon-bedrock-invocationMetrics")
_INPUT_IN_REPLY = frozenset({"inputTokens", "input_tokens", "prompt_tokens"})
_READ, _WRITE = "cacheReadInputTokenCount", "cacheWriteInputTokenCount"
_NO_LIFETIMES = "the log lacks the reply, which states the lifetime of writes, so the request's or the route's applies"


class BedrockLog(LogFormat):
    name = "a Bedrock invocation log"
    expected_record = "invocation that succeeded"
    drops_lifetimes = True
    signatures = ({"schemaType"},)

    def claims(self, entry: Json) -> bool:
        return bool(entry["schemaType"] == "ModelInvocationLog")

    def read(self, entry: Json) -> Iterator[Extracted]:
        if entry.get("errorCode") or "embed" in str(entry.get("modelId")):
            return
        sent = as_object(entry.get("input"))
        try:
            events = as_objects(self._body(as_object(entry.get("output")), "output"))
        except Refused:  # a reply that was cut off costs only its lifetimes
            events = []
        reply_usage = _merged_usage(events)
        if sent.get("inputTokenCount") is None and not reply_usage:
            raise self.lacks("input.inputTokenCount")
        if sent.get(_WRITE) and not events:
            yield Remark(_NO_LIFETIMES)

        labels = as_object(entry.get("requestMetadata"))
        caller = _ROLE_OR_USER.search(str(first(entry, "identity.arn")))
        record = {
            "route": labels.get("route"),
            "session": labels.get("session"),
            "release": labels.get("release"),
            "id": (events and first(events[0], "id", "message.id")) or entry.get("requestId"),
            "timestamp": entry.get("timestamp"),
            "model": entry.get("modelId"),
            "provider": "bedrock",
            "account": entry.get("accountId"),
            "region": first(entry, "inferenceRegion", "region"),
            "service_tier": events and first(events[-1], "serviceTier.type", "metadata.serviceTier.type"),
            "usage": _usage(sent, reply_usage),
            "request": optional_object(self._body(sent, "input")) or None,
        }
        yield LoggedCall(record, caller[1] if caller else "bedrock")

    def _body(self, side: Json, name: str) -> Any:
        """Bedrock keeps a large body in a file of its own, in the folder `data` beside the log."""
        if path := side.get(f"{name}BodyS3Path"):
            return sources.text_if_present(self.file.parent / "data" / PurePosixPath(str(path)).name, MAX_RECORD)
        return side.get(f"{name}BodyJson")


def _merged_usage(events: list[Json]) -> Json:
    """A stream states its usage at the start, at the end, or at both."""
    usage: Json = {}
    for event in events[:1] + events[1:][-3:]:
        for path in _USAGE_IN_EVENT:
            usage |= {key: value for key, value in as_object(first(event, path)).items() if value is not None}
    return usage


def _usage(sent: Json, reply_usage: Json) -> Json:
    """The log's own counts, with the lifetimes that only the reply gives. Older logs leave the cache to the reply."""
    if sent.get(_READ) is None and sent.get(_WRITE) is None and not _INPUT_IN_REPLY.isdisjoint(reply_usage):
        return reply_usage
    counts = reply_usage | sent
    usage = {
        "uncached_tokens": counts.get("inputTokenCount"),
        "cache_read_tokens": counts.get(_READ),
        "cache_creation_tokens": counts.get(_WRITE),
    }
    details = as_objects(reply_usage.get("cacheDetails"))
    if details or as_object(reply_usage.get("cache_creation")):
        hour = count(reply_usage, "cache_creation.ephemeral_1h_input_tokens")
        hour = hour or sum(count(detail, "inputTokens") for detail in details if detail.get("ttl") == "1h")
        usage["cache_creation_1h_tokens"] = hour
        usage["cache_creation_5m_tokens"] = max(count(counts, _WRITE) - hour, 0)
    return usage
