"""The attributes in which instrumentation libraries give each count and field of a record."""

# Of each list, the first attribute that has a value wins. The counts have the keys of a shape whose input contains
# the cache. Vercel also sets `gen_ai.*` but without the cache, so `ai.*` leads. The bare names are Claude Code's.
COUNTS = {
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
        "cache_read_tokens",
    ),
    "cache_write_tokens": (
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "cache_creation_tokens",
    ),
    "cache_write_5m_tokens": ("anthropic.usage.cache_creation.ephemeral_5m_input_tokens",),
    "cache_write_1h_tokens": (
        "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
        "gen_ai.usage.details.ephemeral_1h_input_tokens",
    ),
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
    "speed": ("speed",),
}
RECORD_FIELDS = {
    "id": ("gen_ai.response.id", "ai.response.id"),
    "model": (
        "gen_ai.response.model",
        "ai.response.model",
        "llm.model_name",
        "gen_ai.request.model",
        "ai.model.id",
        "model",
    ),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "ai.model.provider"),
    "service_tier": (
        "anthropic.response.service_tier",
        "openai.response.service_tier",
        "gen_ai.openai.response.service_tier",
    ),
    "cache_ttl": ("cachemeter.cache_ttl",),
    "account": ("cachemeter.account",),
    "session": ("gen_ai.conversation.id", "session.id"),
    "release": ("service.version",),
    "region": ("cloud.region",),
    "ttft_ms": ("ai.response.msToFirstChunk", "ttft_ms"),
}
