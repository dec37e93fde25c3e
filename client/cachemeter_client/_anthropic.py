"""Anthropic Messages."""

import re
from collections.abc import Iterator
from typing import Any

from cachemeter_client._api import Api, Body
from cachemeter_client._prefix import Block, Prompt, as_parts, message_blocks, whole
from cachemeter_client._record import Record, counts, sendable

DEFAULT_TTL = "5m"


def _prompt(body: Body) -> Prompt:
    automatic = body.get("cache_control") or {}
    return Prompt(_blocks(body), cached_whole=bool(automatic), ttl=automatic.get("ttl") or DEFAULT_TTL)


def _blocks(body: Body) -> Iterator[Block]:
    yield from whole("tools", body.get("tools"))
    for index, part in enumerate(as_parts(body.get("system"))):
        yield f"system[{index}]", part
    yield from message_blocks("messages", body["messages"])


def _fold(reply: Record | None, event: Any) -> Record | None:
    if event.type == "message_start":
        return sendable(event.message)
    if event.type == "message_delta" and reply:
        reply["usage"] = reply.get("usage", {}) | counts(event.usage)  # cumulative, and input can grow
    return reply


MESSAGES = Api(
    path=re.compile(
        r"/v1/messages$"
        r"|^/model/.+/invoke(-with-response-stream)?$"  # Bedrock
        r"|/anthropic/models/(?!count-tokens).+:(rawPredict|streamRawPredict)$"  # Vertex
    ),
    prompt=_prompt,
    fold=_fold,
    is_token=lambda event: event.type == "content_block_delta",
    is_closing=lambda event: event.type == "message_stop",
)
