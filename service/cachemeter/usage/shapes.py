"""Where each provider and framework keeps its counts. To support another, add a row."""

from collections.abc import Callable
from dataclasses import dataclass

from cachemeter.usage.call import Refused
from cachemeter.usage.paths import Json
from cachemeter.usage.values import read_count as as_count


@dataclass(frozen=True, eq=False)
class Shape:
    """The paths of one usage object's counts, written as `paths` reads them."""

    name: str
    marker: str  # keys of which any, when not null, identifies the shape
    input: str
    inclusive: bool | None  # whether `input` contains the cache counts; None where the provider decides
    read: str
    write: str = ""
    write_short: str = ""
    write_1h: str = ""
    write_12h: str = ""
    output: str = ""
    total: str = ""
    reasoning: str = ""  # output that some servers count in the total alone
    prepare: Callable[[Json], Json] | None = None  # rewrites what paths cannot express


def _add_bedrock_lifetimes(usage: Json) -> Json:
    details = usage.get("cacheDetails")
    if not details or type(details) is not list:
        return usage
    split = {"short": 0, "1h": 0}
    for detail in details:
        if type(detail) is not dict:
            raise Refused("cacheDetails must be a list of {ttl, inputTokens}")
        tokens = as_count(detail.get("inputTokens") or 0, "cacheDetails.inputTokens")
        split["1h" if detail.get("ttl") == "1h" else "short"] += tokens
    return {**usage, "cacheDetails": split}


def _take_larger_langchain_write(usage: Json) -> Json:
    """LangChain zeroes the write total when it has the lifetimes, so whichever is larger is right."""
    details = usage.get("input_token_details")
    if type(details) is not dict:
        return usage
    total, short, long = (
        as_count(details.get(key) or 0, f"input_token_details.{key}")
        for key in ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
    )
    if 0 < total < short + long:
        return {**usage, "input_token_details": {**details, "cache_creation": short + long}}
    return usage


def _under(parent: str, *keys: str) -> str:
    return " | ".join(f"{parent}.{key}" for key in keys)


_LITELLM_SPLIT = "prompt_tokens_details.cache_creation_token_details"

# The first shape with a marker wins. Gateways put Anthropic's key names beside their own, so it is last.
SHAPES = (
    Shape(
        "cachemeter",
        marker="uncached_tokens",
        input="uncached_tokens",
        inclusive=False,
        read="cache_read_tokens",
        write="cache_creation_tokens | cache_write_tokens",
        write_short="cache_creation_5m_tokens",
        write_1h="cache_creation_1h_tokens",
        write_12h="cache_creation_12h_tokens",
    ),
    Shape(
        "gemini",
        marker="promptTokenCount",
        input="promptTokenCount + toolUsePromptTokenCount",
        inclusive=True,
        read="cachedContentTokenCount",
        output="candidatesTokenCount",
        reasoning="thoughtsTokenCount",
        total="totalTokenCount",
    ),
    Shape(
        "gemini",
        marker="prompt_token_count",
        input="prompt_token_count + tool_use_prompt_token_count",
        inclusive=True,
        read="cached_content_token_count",
        output="candidates_token_count",
        reasoning="thoughts_token_count",
        total="total_token_count",
    ),
    Shape(
        "gemini",
        marker="total_input_tokens",
        input="total_input_tokens + total_tool_use_tokens",
        inclusive=True,
        read="total_cached_tokens",
        output="total_output_tokens",
        reasoning="total_thought_tokens",
        total="total_tokens",
    ),
    Shape(
        "openai-chat",
        marker="prompt_tokens",
        input="prompt_tokens",
        inclusive=True,
        read="prompt_tokens_details.cached_tokens | prompt_cache_hit_tokens | num_cached_tokens"
        " | cached_tokens | cache_read_input_tokens",
        write=_under("prompt_tokens_details", "cache_write_tokens", "cache_creation_tokens")
        + " | cache_creation_input_tokens",
        write_short=_under(_LITELLM_SPLIT, "ephemeral_5m_input_tokens", "ephemeral_30m_input_tokens")
        + " | cache_creation.ephemeral_5m_input_tokens",
        write_1h=f"{_LITELLM_SPLIT}.ephemeral_1h_input_tokens | cache_creation.ephemeral_1h_input_tokens",
        write_12h=f"{_LITELLM_SPLIT}.ephemeral_12h_input_tokens",
        output="completion_tokens",
        reasoning="completion_tokens_details.reasoning_tokens",
        total="total_tokens",
    ),
    Shape(
        "vercel",
        marker="inputTokenDetails",
        input="inputTokens",
        inclusive=True,
        read="inputTokenDetails.cacheReadTokens | cachedInputTokens",
        write="inputTokenDetails.cacheWriteTokens",
        write_short="raw.cache_creation.ephemeral_5m_input_tokens",
        write_1h="raw.cache_creation.ephemeral_1h_input_tokens",
        write_12h="raw.input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
        output="outputTokens",
        total="totalTokens",
    ),
    Shape(
        "vercel-5",
        marker="cachedInputTokens",
        input="inputTokens",
        inclusive=None,
        read="cachedInputTokens",
        output="outputTokens",
        reasoning="reasoningTokens",
        total="totalTokens",
    ),
    Shape(
        "bedrock",
        marker="inputTokens",
        input="inputTokens",
        inclusive=False,
        read="cacheReadInputTokens | cacheReadInputTokenCount",
        write="cacheWriteInputTokens | cacheWriteInputTokenCount",
        write_short="cacheDetails.short",
        write_1h="cacheDetails.1h",
        prepare=_add_bedrock_lifetimes,
    ),
    Shape(
        "openai-responses",
        marker="input_tokens_details",
        input="input_tokens",
        inclusive=True,
        read="input_tokens_details.cached_tokens",
        write="input_tokens_details.cache_write_tokens",
        write_short="input_tokens_details.cache_write_tokens_details.ttl_30m_tokens",
        write_12h="input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
        output="output_tokens",
        reasoning="output_tokens_details.reasoning_tokens",
        total="total_tokens",
    ),
    Shape(
        "langchain",
        marker="input_token_details",
        input="input_tokens",
        inclusive=True,
        read=_under("input_token_details", "cache_read", "flex_cache_read", "priority_cache_read", "cached_tokens"),
        write=_under("input_token_details", "cache_creation", "flex_cache_creation", "priority_cache_creation"),
        write_short="input_token_details.ephemeral_5m_input_tokens",
        write_1h="input_token_details.ephemeral_1h_input_tokens",
        output="output_tokens",
        reasoning="output_token_details.reasoning",
        total="total_tokens",
        prepare=_take_larger_langchain_write,
    ),
    Shape(
        "pydantic-ai",
        marker="cache_read_tokens | cache_write_tokens",
        input="input_tokens",
        inclusive=True,
        read="cache_read_tokens",
        write="cache_write_tokens",
        write_1h="cache_write_1h_tokens | details.ephemeral_1h_input_tokens",
        output="output_tokens",
        total="total_tokens",
    ),
    Shape(
        "anthropic",
        marker="input_tokens",
        input="input_tokens",
        inclusive=False,
        read="cache_read_input_tokens | cache_read",
        write="cache_creation_input_tokens | cache_creation",
        write_short="cache_creation.ephemeral_5m_input_tokens",
        write_1h="cache_creation.ephemeral_1h_input_tokens",
        output="output_tokens",
        total="total_tokens",
    ),
)

# Other names that a `format` hint may use.
FORMAT_ALIASES = {
    "deepseek": "openai-chat",
    "openrouter": "openai-chat",
    "litellm": "openai-chat",
    "bedrock-converse": "bedrock",
}
