"""A request's bytes become records: one JSON value, an array, or a value a line; gzipped or not."""

import gzip
import io
import json
import re
import zlib
from typing import Any

import msgspec

from cachemeter.usage.call import Refused

# Decoded JSON can weigh fifty times its text. This bounds it, far above what 32 MiB of real replies hold.
MAX_VALUES = 4_000_000

_decoder = msgspec.json.Decoder()


class Undecodable(Exception):
    """A body with nothing in it that can be read."""


class TooLarge(Exception):
    """A body past one of the limits."""


def is_gzip(body: bytes) -> bool:
    return body.startswith(b"\x1f\x8b")


def inflate(body: bytes, max_bytes: int) -> bytes:
    if not is_gzip(body):
        return body
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_bytes + 1)
    except (OSError, EOFError, zlib.error):
        raise Undecodable("the body starts as gzip, but is damaged or cut short") from None
    if len(body) > max_bytes:
        raise TooLarge(f"the body is over the limit of {max_bytes:,} bytes once gunzipped; send less at a time")
    return body


def check_density(body: bytes, openers: bytes) -> None:
    """Each of the `openers` is a byte that can begin a value."""
    if len(body) * len(openers) > MAX_VALUES and sum(map(body.count, openers)) > MAX_VALUES:
        raise TooLarge(f"the body holds more than {MAX_VALUES:,} values; send less at a time")


def decode(text: bytes) -> Any:
    """One JSON value."""
    check_density(text, b",[[{{")  # arrays and objects weigh double
    try:
        try:
            return _decoder.decode(text)
        except ValueError:
            # Python writes NaN and lone surrogates. Decode them too, so that only their record is refused.
            return json.loads(text.decode("utf-8-sig", "surrogateescape"), strict=False)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}" if error.lineno > 1 else f"column {error.colno}"
        raise Undecodable(f"not valid JSON: {error.msg.removesuffix(' at').lower()} at {where}") from None
    except ValueError:
        raise Undecodable("not valid JSON: a number has too many digits") from None
    except RecursionError:
        raise Undecodable("the JSON is nested too deeply") from None


def decode_line(line: bytes) -> Any:
    """A record, or the `Refused` that stands in its place."""
    try:
        return decode(line)
    except Undecodable as error:
        return Refused(str(error))


def decode_records(body: bytes, max_records: int) -> list[Any]:
    too_many = f"the body holds more than the limit of {max_records:,} records; send fewer at a time"
    if not body or body.isspace():
        raise Undecodable("the body is empty: send a JSON record, an array of them, or one a line")
    try:
        value = decode(body)
        records = value if type(value) is list else [value]
    except Undecodable:
        lines = re.split(rb"\n\s*", body.strip(), maxsplit=max_records)
        # Unless a whole record starts a line, this is one broken document and its error is the useful one.
        if not re.search(rb"(?m)^(\xef\xbb\xbf)?\{.*\}[ \t\r]*$", body):
            raise
        if len(lines) > max_records:
            raise TooLarge(too_many) from None
        records = [decode_line(line) for line in lines]
        if not any(type(record) is dict for record in records):
            raise
    if len(records) > max_records:
        raise TooLarge(too_many)
    return records
