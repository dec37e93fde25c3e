"""What the events of each API's stream mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Event = dict[str, Any]


@dataclass(frozen=True)
class StreamRules:
    is_token: Callable[[Event], bool]
    # Whether the counts are final after this event, where an app may well stop reading.
    is_closing: Callable[[Event], bool]
    # Whether any counts in this event can be trusted.
    has_counts: Callable[[Event], bool] = lambda event: True


def _is_chat_token(chunk: Event) -> bool:
    deltas = (choice.get("delta") or {} for choice in chunk.get("choices") or ())
    return any(value for delta in deltas for name, value in delta.items() if name != "role")


STREAMS = {
    "anthropic": StreamRules(
        is_token=lambda event: event["type"] == "content_block_delta",
        is_closing=lambda event: event["type"] == "message_stop",
    ),
    "openai-chat": StreamRules(
        is_token=_is_chat_token,
        is_closing=lambda chunk: bool(chunk.get("usage")) and not chunk.get("choices"),
    ),
    "openai-responses": StreamRules(
        is_token=lambda event: event["type"].endswith(".delta"),
        is_closing=lambda event: event["type"] in ("response.completed", "response.incomplete", "response.failed"),
    ),
    "bedrock": StreamRules(
        is_token=lambda event: "contentBlockDelta" in event,
        is_closing=lambda event: "metadata" in event,
    ),
    "gemini": StreamRules(
        is_token=lambda chunk: bool(chunk.get("candidates")),
        is_closing=lambda chunk: False,
        # Earlier chunks may give the prompt's size without the part that was read from the cache.
        has_counts=lambda chunk: all(candidate.get("finishReason") for candidate in chunk.get("candidates") or ()),
    ),
}


def api_of(event: Event) -> str:
    """Whose event this is. Bedrock's InvokeModel passes on those of the model's maker."""
    if "type" in event:
        return "anthropic"
    return "openai-chat" if "choices" in event else "bedrock"
