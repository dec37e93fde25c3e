"""OTLP exports of spans that are given as dicts of attributes."""

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness import NOW

_KINDS = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}


def _attributes(values):
    return [
        {"key": key, "value": {_KINDS[type(value)]: str(value) if type(value) is int else value}}
        for key, value in values.items()
        if type(value) in _KINDS
    ]


def as_json(spans, resource=None, scope="", at=NOW):
    listed = [
        {
            "traceId": "AB" * 16,
            "spanId": f"{n:016X}",
            "startTimeUnixNano": str(int(at * 1e9)),
            "attributes": _attributes(span),
        }
        for n, span in enumerate(spans, 10)
    ]
    scope_spans = [{"scope": {"name": scope}, "spans": listed}]
    return {"resourceSpans": [{"resource": {"attributes": _attributes(resource or {})}, "scopeSpans": scope_spans}]}


def as_protobuf(spans, **options):
    export = ParseDict(as_json(spans, **options), ExportTraceServiceRequest())
    for n, span in enumerate(export.resource_spans[0].scope_spans[0].spans, 10):
        span.trace_id, span.span_id = b"\xab" * 16, n.to_bytes(8)
    return export.SerializeToString()
