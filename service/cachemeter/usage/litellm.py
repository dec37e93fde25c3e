"""LiteLLM's log entries, as its generic callback posts them."""

from collections.abc import Container

from cachemeter.usage.paths import Json, dig

MARKERS = frozenset({"call_type", "litellm_call_id", "startTime"})

_TAGS = ("route", "session", "release")
_OWN_FIELDS = (*_TAGS, "timestamp", "provider", "cache_ttl", "region", "ttft_ms", "prefix")


def is_entry(keys: Container[str]) -> bool:
    return "call_type" in keys and ("litellm_call_id" in keys or "startTime" in keys)


def as_record(entry: Json, route: str | None) -> Json | None:
    """The entry as a plain record, or None if no provider answered it."""
    usage = dig(entry, ["metadata", "usage_object"]) or dig(entry, ["response", "usage"]) or entry.get("usage")
    # A hit of LiteLLM's own response cache repeats the first call's usage under a new id.
    if entry.get("cache_hit") is True or entry.get("status") not in ("success", None):
        return None
    if "embedding" in str(entry.get("call_type")):
        return None
    record = {
        "route": route or entry.get("model_group") or entry.get("model"),
        "id": entry.get("id"),
        "model": entry.get("model"),
        "provider": entry.get("custom_llm_provider"),
        "timestamp": entry.get("startTime"),
        "service_tier": dig(entry, ["response", "service_tier"]),
        "usage": usage,
    }
    start, first_token = entry.get("startTime"), entry.get("completionStartTime")
    if entry.get("stream") and type(start) is float and type(first_token) is float and first_token >= start:
        record["ttft_ms"] = (first_token - start) * 1000
    tags = entry.get("request_tags")
    for tag in tags if type(tags) is list else ():
        name, _, value = tag.partition(":") if type(tag) is str else ("", "", "")
        if name in _TAGS and value:
            record[name] = value.strip()
    return record | {name: entry[name] for name in _OWN_FIELDS if entry.get(name)}
