"""OpenAI's totals: the dashboard's CSV, and the buckets of the usage API."""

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
    is_true,
    moment,
)
from cachemeter.usage.call import Refused
from cachemeter.usage.paths import Json

_WRITE, _WRITE_30M, _WRITE_12H = (f"input_cache_write_{part}tokens" for part in ("", "30m_", "12h_"))


class OpenAIUsage(LogFormat):
    name = "an OpenAI usage export"
    expected_record = "bucket with token counts"
    signatures = ({"start_time", "results"}, {"start_time", "num_model_requests"}, {"start_time", "start_time_iso"})
    csv_columns = CsvColumns(
        counts=f"num_model_requests input_tokens input_cached_tokens {_WRITE} {_WRITE_30M} {_WRITE_12H}",
        times="start_time_iso end_time_iso",
        numbers="start_time end_time",
        texts="project_id api_key_id model batch service_tier",
    )

    def read(self, bucket: Json) -> Iterator[Extracted]:
        # A spreadsheet rounds epoch seconds to 1.80E+09, but leaves the same time in ISO form alone.
        start = moment(bucket, "start_time_iso" if bucket.get("start_time_iso") else "start_time")
        end = next((moment(bucket, key) for key in ("end_time_iso", "end_time") if bucket.get(key)), None)
        for result in as_objects(bucket.get("results", bucket)):
            cure = "give the usage of completions, not the costs"
            self.require_columns(result, ("input_tokens", "input_cached_tokens"), cure)
            half_day = count(result, _WRITE_12H)
            write = max(count(result, _WRITE), count(result, _WRITE_30M) + half_day)
            read = count(result, "input_cached_tokens")
            uncached = count(result, "input_tokens") - write - read
            if uncached < 0:
                raise Refused("the cache counts exceed input_tokens, which should contain them")
            yield PeriodTotal(
                start,
                end,
                "openai",
                str(first(result, "api_key_id", "project_id") or ""),
                str(result.get("model") or ""),
                Totals(uncached=uncached, write=write, write_12h=half_day, read=read),
                requests=count(result, "num_model_requests") or None,
                tier="batch" if is_true(result.get("batch")) else str(result.get("service_tier") or ""),
            )
