"""LiteLLM's spend logs: the rows of `/spend/logs`, or of its table. `usage` reads them as it reads posted entries."""

from collections.abc import Iterator

import msgspec

from cachemeter.files.exports.base import (
    CsvColumns,
    Extracted,
    LogFormat,
    LoggedCall,
    Remark,
    as_object,
    decoded,
    is_true,
    optional_object,
)
from cachemeter.usage.paths import Json

_TRUNCATION_MARK = b"litellm_truncated"


class SpendLog(LogFormat):
    name = "a LiteLLM spend log"
    expected_record = "row that a provider answered"
    signatures = (
        {"request_id", "startTime", "call_type"},
        {"request_id", "startTime", "spend"},
        {"request_id", "startTime", "model_group"},
    )
    csv_columns = CsvColumns(
        counts="prompt_tokens",
        times="startTime endTime completionStartTime",
        texts="request_id call_type spend model model_group custom_llm_provider session_id cache_hit status"
        " metadata request_tags proxy_server_request response",
    )

    def read(self, row: Json) -> Iterator[Extracted]:
        metadata = as_object(row.get("metadata"))
        status = str(row.get("status") or metadata.get("status") or "success").strip().lower()
        if status not in ("success", "failure"):
            yield Remark("a row whose status is neither success nor failure was left out")
        entry = row | {
            "call_type": row.get("call_type") or "completion",
            "cache_hit": is_true(row.get("cache_hit")),
            "status": status,
            "metadata": metadata,
            "response": optional_object(row.get("response")),
            "request_tags": decoded(row.get("request_tags")),
        }
        was_answered = status == "success" and not entry["cache_hit"]
        has_cache_counts = metadata.get("usage_object") or "additional_usage_values" in metadata or "usage" in row
        if was_answered and not has_cache_counts and row.get("prompt_tokens") != 0:
            raise self.lacks("metadata.usage_object or metadata.additional_usage_values, which hold the cache counts")
        if request := optional_object(row.get("proxy_server_request") or metadata.get("proxy_server_request")):
            if _is_truncated(request):
                yield Remark("LiteLLM shortened the request (MAX_STRING_LENGTH_PROMPT_IN_DB), so it was not used")
                entry["messages"] = None
            else:
                entry["request"] = request
        yield LoggedCall(entry, None)


def _is_truncated(request: Json) -> bool:
    try:
        return _TRUNCATION_MARK in msgspec.json.encode(request)
    except ValueError:  # a character was cut in half
        return True
