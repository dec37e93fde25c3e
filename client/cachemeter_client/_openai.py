"""OpenAI Chat Completions and Responses."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from cachemeter_client._api import Api, Body
from cachemeter_client._prefix import Block, Prompt, message_blocks, whole
from cachemeter_client._record import Record, sendable

CLOSING_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def _prompt(body: Body, blocks: Iterable[Block]) -> Prompt:
    options = body.get("prompt_cache_options") or {}
    # Claude behind a gateway caches up to its markers, as it does at home.
    marked_only = options.get("mode") == "explicit" or (
        "claude" in body.get("model", "") and not body.get("cache_control")
    )
    return Prompt(blocks, cached_whole=not marked_only, ttl=options.get("ttl"))


def _chat_blocks(body: Body) -> Iterator[Block]:
    yield from whole("tools", body.get("tools"))
    yield from whole("response_format", body.get("response_format"))
    yield from message_blocks("messages", body["messages"])


def _fold_chat(reply: Record | None, chunk: Any) -> Record | None:
    return sendable(chunk) if chunk.usage else reply


def _is_chat_token(chunk: Any) -> bool:
    deltas = (choice.delta for choice in chunk.choices or () if choice.delta)
    return any(value for delta in deltas for name, value in delta if name != "role")


def _ask_for_chat_usage(body: Body) -> Body:
    options = body.get("stream_options") or {}
    return {} if options.get("include_usage") else {"stream_options": {**options, "include_usage": True}}


def _responses_blocks(body: Body) -> Iterator[Block]:
    if body.get("previous_response_id") or body.get("conversation"):
        return  # the provider holds the earlier turns, so this request does not show the prefix
    yield from whole("prompt", body.get("prompt"))
    yield from whole("tools", body.get("tools"))
    yield from whole("text.format", (body.get("text") or {}).get("format"))
    yield from whole("instructions", body.get("instructions"))
    items = body.get("input") or ()
    yield from message_blocks("input", [{"role": "user", "content": items}] if isinstance(items, str) else items)


def _fold_responses(reply: Record | None, event: Any) -> Record | None:
    return sendable(event.response) if event.type in CLOSING_EVENTS and event.response.usage else reply


CHAT = Api(
    path=re.compile(r"/chat/completions$"),
    prompt=lambda body: _prompt(body, _chat_blocks(body)),
    fold=_fold_chat,
    is_token=_is_chat_token,
    is_closing=lambda chunk: bool(chunk.usage) and not chunk.choices,
    ask_for_usage=_ask_for_chat_usage,
)

RESPONSES = Api(
    path=re.compile(r"/responses$"),
    prompt=lambda body: _prompt(body, _responses_blocks(body)),
    fold=_fold_responses,
    is_token=lambda event: event.type.endswith(".delta"),
    is_closing=lambda event: event.type in CLOSING_EVENTS,
)
