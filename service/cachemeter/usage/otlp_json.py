"""OTLP's JSON encoding, under the protobuf classes' own field names so that one walk reads both.

Protobuf's own JSON parser is far slower, and silently reads the hex ids as base64.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from cachemeter.usage.bodies import Undecodable, check_json_density, decode
from cachemeter.usage.paths import Json


class _OtlpMessage(Struct, rename="camel", gc=False):
    pass


class _Value(_OtlpMessage):
    string_value: Any = None
    int_value: Any = None
    double_value: Any = None


class _Attribute(_OtlpMessage):
    key: str = ""
    value: _Value | None = None


class _Named(_OtlpMessage):
    name: str = ""
    attributes: list[_Attribute] | None = None


class _Status(_OtlpMessage):
    code: Any = 0


class _Span(_Named):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    status: _Status | None = None


class _ScopeSpans(_OtlpMessage):
    scope: _Named | None = None
    spans: list[_Span] | None = None


class _ResourceSpans(_OtlpMessage):
    resource: _Named | None = None
    scope_spans: list[_ScopeSpans] | None = None


class Export(_OtlpMessage):
    resource_spans: list[_ResourceSpans] | None = None


_decode_export = msgspec.json.Decoder(Export, strict=False).decode


def from_text(body: bytes) -> Export:
    check_json_density(body)
    try:
        return _decode_export(body)
    except (ValueError, RecursionError):
        return from_value(decode(body))  # which reads more, and says what is wrong with the rest


def from_value(export: object) -> Export:
    try:
        return msgspec.convert(export, Export, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        where = str(error).rpartition(" - at ")[2] if " - at " in str(error) else "the top"
        raise Undecodable(f"not an OTLP trace export in JSON: a bad key or value at {where}") from None


def attributes_of(attributes: list[_Attribute] | None, wanted: Mapping[str, bool]) -> Json:
    return {
        item.key: item.value and (item.value.string_value or _number(item.value))
        for item in attributes or ()
        if wanted[item.key]
    }


def _number(value: _Value) -> Any:
    number = value.int_value
    if type(number) is str and number.isascii() and number.isdigit() and len(number) < 20:
        return int(number)  # 64-bit integers are written as text
    if number is not None:
        return number
    return value.double_value if value.string_value is None else value.string_value
