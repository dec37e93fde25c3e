"""OpenRouter's activity export. It has no count of cache writes."""

from collections.abc import Iterator

from cachemeter.files.exports.base import CsvColumns, Extracted, LogFormat, LoggedCall, first
from cachemeter.usage.paths import Json


class OpenRouterActivity(LogFormat):
    name = "OpenRouter activity"
    expected_record = "row with tokens_prompt"
    signatures = ({"generation_id", "tokens_prompt"}, {"generation_id", "model_permaslug"})
    csv_columns = CsvColumns(
        counts="tokens_prompt tokens_cached",
        times="created_at",
        numbers="time_to_first_token_ms",
        texts="generation_id model_permaslug provider_name variant app_name api_key_name",
    )

    def read(self, row: Json) -> Iterator[Extracted]:
        self.require_columns(row, ("tokens_prompt", "tokens_cached"), "export it again with all columns")
        if not row["tokens_prompt"]:
            return
        model = row.get("model_permaslug")
        record = {
            "id": row["generation_id"],
            "timestamp": row.get("created_at"),
            "model": f"{model}:free" if row.get("variant") == "free" and ":" not in str(model) else model,
            "provider": "openrouter",
            "account": row.get("provider_name"),  # each upstream host has a cache of its own
            "ttft_ms": row.get("time_to_first_token_ms") or None,
            "usage": {"prompt_tokens": row["tokens_prompt"], "cached_tokens": row["tokens_cached"]},
            "writes_hidden": True,
        }
        yield LoggedCall(record, first(row, "app_name", "api_key_name") or "openrouter")
