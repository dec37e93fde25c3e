"""Helicone's requests."""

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
    optional_object,
    whole_request,
)
from cachemeter.usage.paths import Json

_READ, _WRITE = "prompt_cache_read_tokens", "prompt_cache_write_tokens"
_DETAILS = ("prompt_tokens_details", "input_tokens_details")
_ASSUMED_TO_CONTAIN = Remark(
    "Helicone does not say whether this model's prompt_tokens contain the cache counts. They were taken to; "
    "export response_body too, and the provider's own counts are used"
)


class Helicone(LogFormat):
    name = "Helicone requests"
    expected_record = "request that a provider answered"
    drops_lifetimes = True
    signatures = ({"request_created_at"}, {_READ}, {_WRITE})
    csv_columns = CsvColumns(
        counts=f"prompt_tokens {_READ} {_WRITE} response_status",
        times="request_created_at",
        numbers="time_to_first_token",
        texts="request_body response_body properties request_properties cache_write_details"
        " request_id request_model response_model model provider cache_reference_id",
    )

    def read(self, row: Json) -> Iterator[Extracted]:
        from_own_cache = str(row.get("cache_reference_id") or "").strip("0-")  # all zeros where it was not
        if from_own_cache or str(row.get("response_status")).startswith(("4", "5")):
            return
        if _READ not in row and _WRITE not in row:
            raise self.lacks(f"{_READ} or {_WRITE}")
        sent, read, write = count(row, "prompt_tokens"), count(row, _READ), count(row, _WRITE)
        if not sent + read + write:
            yield Remark("a request without token counts was left out")
            return

        model = first(row, "request_model", "response_model", "model")
        usage = as_object(optional_object(row.get("response_body")).get("usage"))
        if not any("cache" in key or key in _DETAILS for key in usage):
            is_claude = "claude" in str(model).lower() or str(row.get("provider")).upper() == "ANTHROPIC"
            if not is_claude and 0 < read + write <= sent:
                sent -= read + write
                yield _ASSUMED_TO_CONTAIN
            lifetimes = as_object(row.get("cache_write_details"))
            usage = {
                "uncached_tokens": sent,
                "cache_read_tokens": read,
                "cache_creation_tokens": write,
                "cache_creation_5m_tokens": lifetimes.get("write_5m_tokens"),
                "cache_creation_1h_tokens": lifetimes.get("write_1h_tokens"),
            }
        properties = optional_object(first(row, "properties", "request_properties"))
        record = {
            "route": first(properties, "route", "Route"),
            "id": row.get("request_id"),
            "timestamp": row.get("request_created_at"),
            "model": model,
            "provider": str(row.get("provider") or "").lower(),
            "session": properties.get("Helicone-Session-Id"),
            "ttft_ms": row.get("time_to_first_token") or None,
            "usage": usage,
            "request": whole_request(row.get("request_body")),
        }
        yield LoggedCall(record, "helicone")
