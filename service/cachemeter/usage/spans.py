"""A span's attributes become a record, if the span is an LLM call."""

from collections.abc import Sequence
from typing import Any

from cachemeter.usage.paths import Json

# The first attribute that has a value wins. Vercel also sets `gen_ai.*` but without the cache, so `ai.*` leads.
_COUNTS = {
    "input_tokens": (
        "ai.usage.inputTokens",
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.promptTokens",
    ),
    "cache_read_tokens": (
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "cache_write_1h_tokens": ("gen_ai.usage.details.ephemeral_1h_input_tokens",),
    "output_tokens": (
        "ai.usage.outputTokens",
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "total_tokens": (
        "ai.usage.totalTokens",
        "gen_ai.usage.total_tokens",
        "llm.usage.total_tokens",
        "llm.token_count.total",
    ),
}
_FIELDS = {
    "id": ("gen_ai.response.id", "ai.response.id"),
    "model": (
        "gen_ai.response.model",
        "ai.response.model",
        "llm.model_name",
        "gen_ai.request.model",
        "ai.model.id",
    ),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "ai.model.provider"),
    "service_tier": ("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    "cache_ttl": ("cachemeter.cache_ttl",),
    "session": ("gen_ai.conversation.id", "session.id"),
    "release": ("service.version",),
    "region": ("cloud.region",),
    "ttft_ms": ("ai.response.msToFirstChunk",),
}
_OPERATION, _VERCEL_OPERATION, _KIND = "gen_ai.operation.name", "ai.operationId", "openinference.span.kind"
_NOT_CALLS = ("invoke_agent", "invoke_workflow", "create_agent", "execute_tool", "embeddings")
_USAGE_PREFIXES = ("gen_ai.usage.", "ai.usage.", "llm.token_count.")
_EXCLUSIVE_SCOPE = "opentelemetry.instrumentation.bedrock"  # passes on Converse's count, without the cache

# Each attribute's field, and its rank among that field's attributes.
_PLACES = {key: (field, rank) for field, keys in (_COUNTS | _FIELDS).items() for rank, key in enumerate(keys)}
_WANTED = frozenset({*_PLACES, _OPERATION, _VERCEL_OPERATION, _KIND})


def is_wanted(key: str) -> bool:
    """The values of other attributes, prompts among them, are never even read."""
    return key in _WANTED or key.startswith(_USAGE_PREFIXES)


def as_record(attributes: Json, resource: Json, scope: str, route_attributes: Sequence[str]) -> Json | None:
    """None for a span that is no LLM call, or is a parent that repeats its children's counts."""
    if (
        attributes.get(_OPERATION) in _NOT_CALLS
        or attributes.get(_KIND, "LLM") != "LLM"
        or not str(attributes.get(_VERCEL_OPERATION, ".doStream")).endswith((".doGenerate", ".doStream"))
    ):
        return None

    record: Json = {}
    usage: Json = {}
    ranks: dict[str, int] = {}
    for key, value in (resource | attributes).items():
        if place := _PLACES.get(key):
            field, rank = place
            target = usage if field in _COUNTS else record
            if field not in target or (value and (rank < ranks[field] or not target[field])):
                target[field], ranks[field] = value, rank
        elif "cach" in key and key.startswith(_USAGE_PREFIXES):
            usage[key] = value  # so that an unknown cache count is refused by name
    if "input_tokens" not in usage:
        return None

    record["usage"], record["format"] = usage, "pydantic-ai"  # the shape whose input contains the cache
    if scope == _EXCLUSIVE_SCOPE:
        usage["uncached_tokens"], record["format"] = usage.pop("input_tokens"), "cachemeter"
    record["route"] = _route(attributes, resource, route_attributes)
    return record


def _route(attributes: Json, resource: Json, route_attributes: Sequence[str]) -> Any:
    for key in route_attributes:
        if route := attributes.get(key) or resource.get(key):
            return route
    return None
