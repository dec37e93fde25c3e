"""A cache count under a key that no shape lists must not pass for zero."""

import re
from functools import lru_cache
from typing import Literal

from cachemeter.usage.call import Code, Refused
from cachemeter.usage.paths import Json

Kind = Literal["read", "write"]

_DEPTH = 3
_LONGEST_KEY = 64
_KNOWN_KEY = {"read": "cache_read_input_tokens", "write": "cache_creation_input_tokens"}
_NOT_A_COUNT = re.compile(
    r"\b(miss(es|ed)?|un ?cached?|non? ?cached?|cost|usd|price|discount|savings?|rate|ratio|percent"
    r"|ttl$|key|id|ms|seconds|time|bytes|characters|diagnostics|advisor)\b"
)
_POSITIVE_NUMERAL = re.compile(r"[ 0]*[1-9][0-9., ]*")
_READ_ELSEWHERE = ("iterations", "prefix", "request")  # in a flat record, the last two lie beside the counts


def refuse_unknown_counts(usage: Json, missing: list[Kind], parent: str = "", depth: int = _DEPTH) -> None:
    """Refuse a usage with a number whose key reads like one of the `missing` counts."""
    for key, value in usage.items():
        if not value or value is True or len(key) > _LONGEST_KEY or key in _READ_ELSEWHERE:
            continue
        if type(value) is dict or type(value) is list:
            for inner in (value if type(value) is list else [value]) if depth else ():
                if type(inner) is dict:
                    refuse_unknown_counts(inner, missing, f"{parent}{key}.", depth - 1)
        elif (kind := _kind(parent + key)) and kind in missing and _is_number(value):
            name = re.sub(r"[^\w. -]", "?", parent + key, flags=re.ASCII)
            raise Refused(
                f"{name} looks like a count of cache {kind}s, but is not a field of this usage shape: "
                f"send the provider's usage unchanged, or input_tokens (uncached) and {_KNOWN_KEY[kind]}",
                Code.UNKNOWN_CACHE_COUNT,
            )


def _is_number(value: object) -> bool:
    return type(value) is not str or bool(_POSITIVE_NUMERAL.fullmatch(value))


@lru_cache(maxsize=1024)
def _kind(name: str) -> Kind | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
    if not re.search("cach|ephemeral", words) or _NOT_A_COUNT.search(words):
        return None
    return "write" if re.search("creat|writ|ephemeral|cache details", words) else "read"
