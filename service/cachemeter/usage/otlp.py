"""An OTLP trace export, in protobuf or JSON, becomes records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from cachemeter.usage import spans
from cachemeter.usage.bodies import TooLarge, Undecodable, check_density, decode
from cachemeter.usage.paths import Json

# The tags of the repeated messages. A span's comes twice, as an empty one weighs the most.
_MESSAGE_TAGS = b"\x0a\x12\x12\x4a\x5a\x6a"

# The JSON encoding, under the protobuf classes' own field names so that one walk reads both.
# (Protobuf's JSON parser is far slower, and silently reads the hex ids as base64.)


class _Message(Struct, rename="camel", gc=False):
    pass


class _Value(_Message):
    string_value: Any = None
    int_value: Any = None
    double_value: Any = None


class _Attribute(_Message):
    key: str = ""
    value: _Value | None = None


class _Named(_Message):
    name: str = ""
    attributes: list[_Attribute] | None = None


class _Span(_Named):
    trace_id: str = ""
    span_id: str = ""
    start_time_unix_nano: int = 0


class _ScopeSpans(_Message):
    scope: _Named | None = None
    spans: list[_Span] | None = None


class _ResourceSpans(_Message):
    resource: _Named | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Export(_Message):
    resource_spans: list[_ResourceSpans] | None = None


def decode_spans(body: bytes, is_json: bool, route_attributes: Sequence[str], max_records: int) -> list[Json]:
    """A record for each span that is an LLM call."""
    export: Any
    try:
        if is_json:
            export = msgspec.convert(decode(body or b"{}"), _Export, strict=False)
        else:
            check_density(body, _MESSAGE_TAGS)
            export = ExportTraceServiceRequest.FromString(body)
    except (msgspec.ValidationError, UnicodeError) as error:
        where = str(error).rpartition(" - at ")[2] if " - at " in str(error) else "the top"
        raise Undecodable(f"not an OTLP trace export in JSON: a bad key or value at {where}") from None
    except DecodeError:
        raise Undecodable(
            "not an OTLP trace export in protobuf; for JSON, send Content-Type: application/json"
        ) from None

    records = []
    for record in _records(export, _json_value if is_json else _protobuf_value, tuple(route_attributes)):
        records.append(record)
        if len(records) > max_records:
            raise TooLarge(f"the export holds more than {max_records:,} LLM calls; send fewer at a time")
    return records


def _records(export: Any, value_of: Callable[[Any], Any], route_attributes: tuple[str, ...]) -> Iterator[Json]:
    wanted = lru_cache(maxsize=1024)(lambda key: key in route_attributes or spans.is_wanted(key))

    def read(attributes: Iterable[Any] | None) -> Json:
        return {key: value_of(item.value) for item in attributes or () if wanted(key := item.key)}

    for resource_spans in export.resource_spans or ():
        resource = read(resource_spans.resource and resource_spans.resource.attributes)
        for scope_spans in resource_spans.scope_spans or ():
            scope = scope_spans.scope.name if scope_spans.scope else ""
            for span in scope_spans.spans or ():
                if record := spans.as_record(read(span.attributes), resource, scope, route_attributes):
                    if not record.get("id") and span.span_id:
                        ids = span.trace_id + span.span_id
                        record["id"] = ids.hex() if type(ids) is bytes else ids.lower()
                    record["timestamp"] = span.start_time_unix_nano // 10**6
                    yield record


def _protobuf_value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    return getattr(value, kind) if kind in ("string_value", "int_value", "double_value") else None


def _json_value(value: _Value | None) -> Any:
    if value is None:
        return None
    if value.int_value is not None:  # a decimal string or a number
        return 0 if value.int_value == "0" else value.int_value
    return value.double_value if value.string_value is None else value.string_value
