"""OTLP trace exports in JSON, as the OpenTelemetry Collector's file exporter writes them."""

from collections.abc import Iterator

from cachemeter.files.exports.base import Extracted, LogFormat, LoggedSpans
from cachemeter.usage.paths import Json


class OtlpFile(LogFormat):
    name = "OpenTelemetry data"
    expected_record = "span with a count of input tokens, such as gen_ai.usage.input_tokens"
    signatures = ({"resourceSpans"}, {"resourceLogs"}, {"resourceMetrics"})

    def read(self, export: Json) -> Iterator[Extracted]:
        if "resourceSpans" in export:
            yield LoggedSpans(export)
