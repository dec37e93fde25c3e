"""Vertex AI's request-response logs, as BigQuery exports them."""

from collections.abc import Iterator

from cachemeter.files.exports.base import (
    CsvColumns,
    Extracted,
    LogFormat,
    LoggedCall,
    Remark,
    as_objects,
    first,
    optional_object,
)
from cachemeter.usage.paths import Json

_SAMPLE = Remark("Vertex may log only a sample of the calls. If so, the totals are too low and misses look unexplained")


class VertexLog(LogFormat):
    name = "a Vertex request-response log"
    expected_record = "full_response with usageMetadata"
    signatures = ({"logging_time", "request_id"}, {"logging_time", "full_response"})
    csv_columns = CsvColumns(times="logging_time", texts="full_request full_response request_id model api_method")

    def read(self, row: Json) -> Iterator[Extracted]:
        if any(method in str(row.get("api_method")) for method in ("CountTokens", "Embed")):
            return
        if "full_response" not in row:
            raise self.lacks("full_response")
        chunks = as_objects(row["full_response"])  # of a stream, the last with usage has the final counts
        reply = next((chunk for chunk in reversed(chunks) if first(chunk, "usageMetadata", "usage")), None)
        if reply is None:
            if chunks and not any("error" in chunk for chunk in chunks):
                raise self.lacks("usageMetadata in its full_response")
            yield Remark("a call without a reply counts nothing")
            return
        request = optional_object(row.get("full_request"))
        model = first(reply, "modelVersion", "model") or str(row.get("model") or "").rpartition("/")[2]
        logged_at = row["logging_time"]
        record = {
            "route": first(request, "labels.route"),
            "id": first(reply, "responseId", "id") or row.get("request_id"),
            "timestamp": logged_at.removesuffix(" UTC") if type(logged_at) is str else logged_at,
            "model": model,
            "provider": "vertex",
            "usage": first(reply, "usageMetadata", "usage"),
            "request": request or None,
        }
        yield _SAMPLE
        yield LoggedCall(record, model or "vertex")
