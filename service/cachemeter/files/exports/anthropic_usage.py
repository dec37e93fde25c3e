"""Anthropic's totals: the Console's usage export, and the Admin API's usage report."""

import re
from collections.abc import Iterator

from cachemeter.economics.totals import Totals
from cachemeter.files.exports.base import (
    CsvColumns,
    Extracted,
    LogFormat,
    PeriodTotal,
    as_objects,
    count,
    first,
    moment,
)
from cachemeter.usage.call import Refused
from cachemeter.usage.paths import Json

_UNCACHED, _READ = "usage_input_tokens_no_cache", "usage_input_tokens_cache_read"
_WRITE_5M, _WRITE_1H = "usage_input_tokens_cache_write_5m", "usage_input_tokens_cache_write_1h"
_LOWER_BOUND = re.compile(r">\s*([0-9]{1,4})k|([0-9]{1,4})k\s*[-+\u2013]", re.IGNORECASE)  # "> 200k" or "200k-1M"


class ConsoleExport(LogFormat):
    name = "an Anthropic Console export"
    expected_record = "row with token counts"
    signatures = ({"usage_date_utc"}, {_UNCACHED})
    csv_columns = CsvColumns(
        counts=f"{_UNCACHED} {_WRITE_5M} {_WRITE_1H} {_READ}",
        times="usage_date_utc",
        texts="model_version api_key workspace usage_type context_window inference_geo speed",
    )

    def read(self, row: Json) -> Iterator[Extracted]:
        columns = ("usage_date_utc", _UNCACHED, _WRITE_5M, _WRITE_1H, _READ)
        self.require_columns(row, columns, "give the export of usage, not of cost, with its columns unchanged")
        if row[_UNCACHED] is None and count(row, _WRITE_5M, _WRITE_1H, _READ):
            raise Refused(f"{_UNCACHED} is empty; write 0 if there were none")
        hour = count(row, _WRITE_1H)
        tokens = Totals(
            uncached=count(row, _UNCACHED), write=count(row, _WRITE_5M) + hour, write_1h=hour, read=count(row, _READ)
        )
        key = first(row, "api_key", "workspace")
        yield _total(row, moment(row, "usage_date_utc"), None, key, row.get("model_version"), tokens)


class AdminReport(LogFormat):
    name = "an Anthropic usage report"
    expected_record = "bucket with results"
    signatures = ({"starting_at", "results"},)

    def read(self, bucket: Json) -> Iterator[Extracted]:
        start = moment(bucket, "starting_at")
        end = moment(bucket, "ending_at") if bucket.get("ending_at") else None
        for result in as_objects(bucket["results"]):
            if "uncached_input_tokens" not in result:
                raise self.lacks("uncached_input_tokens; give the report of usage, not of cost")
            short = count(result, "cache_creation.ephemeral_5m_input_tokens", "cache_creation_5m_input_tokens")
            hour = count(result, "cache_creation.ephemeral_1h_input_tokens", "cache_creation_1h_input_tokens")
            short = short or count(result, "cache_creation.cache_creation_5m_input_tokens")
            hour = hour or count(result, "cache_creation.cache_creation_1h_input_tokens")
            tokens = Totals(
                uncached=count(result, "uncached_input_tokens"),
                write=short + hour,
                write_1h=hour,
                read=count(result, "cache_read_input_tokens"),
            )
            yield _total(result, start, end, first(result, "api_key_id", "workspace_id"), result.get("model"), tokens)


def _total(row: Json, start: float, end: float | None, key: object, model: object, tokens: Totals) -> PeriodTotal:
    tier = "fast" if row.get("speed") == "fast" else str(first(row, "service_tier", "usage_type") or "")
    return PeriodTotal(
        start,
        end,
        "anthropic",
        str(key or ""),
        str(model or ""),
        tokens,
        tier=tier,
        geo="us" if str(row.get("inference_geo")).lower() == "us" else "",
        shortest_prompt=_shortest_prompt(row.get("context_window")),
    )


def _shortest_prompt(context_window: object) -> int | None:
    if not context_window:
        return None
    bound = _LOWER_BOUND.match(str(context_window))
    return int(bound[1] or bound[2]) * 1000 + 1 if bound else 0
