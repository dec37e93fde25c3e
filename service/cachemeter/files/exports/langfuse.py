"""Langfuse's observations, from its API, its tables or a blob export."""

from collections.abc import Iterator

from cachemeter.files.exports.base import (
    CsvColumns,
    Extracted,
    LogFormat,
    LoggedCall,
    Remark,
    as_object,
    count,
    first,
    milliseconds_between,
    optional_object,
    whole_request,
)
from cachemeter.usage.paths import Json

# The keys of the cache counts are whatever the sender chose.
_INPUT = ("input", "input_tokens", "prompt_tokens")
_READ = ("cache_read_input_tokens", "input_cached_tokens", "input_cache_read", "cached_tokens", "cache_read_tokens")
_WRITE = ("cache_creation_input_tokens", "input_cache_creation", "input_cache_write_tokens", "cache_write_tokens")
_WRITE_5M = ("input_cache_creation_5m", "input_ephemeral_5m_input_tokens")
_WRITE_1H = ("input_cache_creation_1h", "input_ephemeral_1h_input_tokens")
_NOT_CALLS = ("SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_KNOWN = frozenset({*_INPUT, *_READ, *_WRITE, *_WRITE_5M, *_WRITE_1H})


class Langfuse(LogFormat):
    name = "Langfuse observations"
    expected_record = "observation of the type GENERATION with usageDetails"
    drops_lifetimes = True
    signatures = (
        {"usageDetails"},
        {"usage_details"},
        {"traceId", "type", "startTime"},
        {"trace_id", "type", "start_time"},
    )
    csv_columns = CsvColumns(
        times="startTime completionStartTime",
        texts="usageDetails metadata input"
        " id type name traceId traceName model providedModelName sessionId release version",
    )

    def claims(self, row: Json) -> bool:
        return "type" in row

    def read(self, row: Json) -> Iterator[Extracted]:
        if (kind := str(row["type"]).strip().upper()) != "GENERATION":
            if kind not in _NOT_CALLS:
                yield Remark("an observation of an unknown type was left out, since only a GENERATION is a call")
            return
        if "usageDetails" not in row and "usage_details" not in row:
            raise self.lacks("usageDetails, which holds the cache counts")
        details = as_object(first(row, "usageDetails", "usage_details"))
        if not any(details.values()):
            yield Remark("a generation without token counts was left out")
            return
        started = first(row, "startTime", "start_time")
        record = {
            "route": optional_object(row.get("metadata")).get("route"),
            "id": row.get("id"),
            "timestamp": started,
            "model": first(row, "model", "providedModelName", "provided_model_name"),
            "session": first(row, "sessionId", "session_id"),
            "release": first(row, "release", "version"),
            "ttft_ms": milliseconds_between(started, first(row, "completionStartTime", "completion_start_time")),
            "usage": self._usage(details),
            "request": whole_request(row.get("input")),
        }
        yield LoggedCall(record, first(row, "traceName", "trace_name", "name") or "langfuse")

    def _usage(self, details: Json) -> Json:
        if details.keys().isdisjoint(_INPUT):
            raise self.lacks("input in its usageDetails")
        sent, read = count(details, *_INPUT), count(details, *_READ)
        short, hour = count(details, *_WRITE_5M), count(details, *_WRITE_1H)
        write = max(count(details, *_WRITE), short + hour)
        # Where the total leaves no room for the cache, the sender left it inside the input.
        total, output = count(details, "total", "total_tokens"), count(details, "output", "output_tokens")
        if 0 < total < sent + read + write + output and read + write <= sent:
            sent -= read + write

        # An unknown key is passed on, so that a cache count under it is refused rather than taken for zero.
        usage = {key: value for key, value in details.items() if "cach" in key.lower() and key not in _KNOWN}
        counts = {
            "cache_read_tokens": read,
            "cache_creation_tokens": write,
            "cache_creation_5m_tokens": short,
            "cache_creation_1h_tokens": hour,
        }
        return usage | {"uncached_tokens": sent} | {key: tokens for key, tokens in counts.items() if tokens}
