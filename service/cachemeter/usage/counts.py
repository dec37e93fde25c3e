"""A usage object, in any shape, becomes disjoint counts."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from cachemeter.usage.call import Refused
from cachemeter.usage.paths import Json, counter, narrow, roots
from cachemeter.usage.shapes import FORMAT_ALIASES, SHAPES, Shape

# uncached, write, write_1h, write_12h, read, and whether the writes came split by lifetime
Counts = tuple[int, int, int, int, int, bool]

_KEYS = roots(*(spec for shape in SHAPES for spec in vars(shape).values() if isinstance(spec, str)))
_FORMATS = dict.fromkeys([shape.name for shape in SHAPES] + ["openai", *FORMAT_ALIASES])
_NO_INPUT = (
    "no input token count was found: send the provider's whole reply or its usage, "
    "and fold a stream into one record rather than sending its events"
)


def read_counts(usage: Json, format_hint: object, source: str, warnings: list[str]) -> Counts:
    """`source` is the provider or, failing that, the model; it settles only shapes that cannot tell."""
    for marker, candidate in _readers(_KEYS.intersection(usage)):
        if usage[marker] is not None:
            reader = candidate
            break
    else:
        raise Refused(_NO_INPUT)
    if format_hint:
        reader = _hinted(usage, format_hint, reader)
    counts = reader.read(usage, source, bool(format_hint), warnings)

    # Anthropic leaves compaction passes out of its top level. Gateways that pass the list on have added them.
    if "iterations" in usage and reader.shape.name == "anthropic" and type(usage["iterations"]) is list:
        for step in usage["iterations"]:
            if type(step) is dict and step.get("type") == "compaction":
                more = _reader(reader.shape, _KEYS.intersection(step)).read(step, source, True, warnings)
                counts = tuple(a + b for a, b in zip(counts, more, strict=True))  # type: ignore[assignment]
    return counts


class _Reader:
    """One shape, narrowed to the keys of one layout."""

    def __init__(self, shape: Shape, keys: frozenset[str]) -> None:
        self.shape = shape
        self.input = counter(shape.input, keys)
        self.cache_read = counter(shape.read, keys)
        self.cache_write = counter(shape.write, keys)
        lifetimes = shape.write_short, shape.write_1h, shape.write_12h
        self.lifetimes = [counter(spec, keys) for spec in lifetimes] if roots(*lifetimes) & keys else None
        self.total = counter(shape.total, keys)
        self.output = counter(shape.output, keys)
        self.reasoning = counter(shape.reasoning, keys)

    def read(self, usage: Json, source: str, hinted: bool, warnings: list[str]) -> Counts:
        shape = self.shape
        if shape.prepare:
            usage = shape.prepare(usage)
        sent, read, write = self.input(usage), self.cache_read(usage), self.cache_write(usage)
        if sent is None:
            raise Refused(_NO_INPUT)

        short = hour = half_day = 0
        if self.lifetimes and (write or any(count(usage) for count in self.lifetimes)):
            short, hour, half_day = [count(usage) or 0 for count in self.lifetimes]
            write = write or short + hour + half_day
        if read is None or write is None:
            _refuse_unknown_counts(usage, read is None, write is None)
            read, write = read or 0, write or 0
        if not read and not write:
            return sent, 0, 0, 0, 0, False

        inclusive = shape.inclusive
        if total := self.total(usage):
            beyond = total - sent - (self.output(usage) or 0)
            reasoning = self.reasoning(usage) or 0
            if beyond != reasoning and read + write in (beyond, beyond - reasoning):
                inclusive = False
            elif beyond == 0 and inclusive is False and not hinted and read + write <= sent:
                inclusive = True  # a proxy's own count under Anthropic's key names
        if inclusive is None:
            inclusive = _vercel_5_includes_cache(source, read <= sent, warnings)

        if inclusive and max(read, write) > sent:
            warnings.append("a cache count exceeds the input count, so the input was taken to exclude it")
        elif inclusive:
            if read + write > sent:
                warnings.append("cache reads and writes overlap, so the overlap was counted as read")
                write = max(write - read, 0)
            sent -= read + write
        if not (short or hour or half_day):
            return sent, write, 0, 0, read, False
        hour = min(hour, write)
        return sent, write, hour, min(half_day, write - hour), read, True


_reader = lru_cache(maxsize=1024)(_Reader)


@lru_cache(maxsize=1024)
def _readers(keys: frozenset[str]) -> list[tuple[str, _Reader]]:
    return [(marker, _reader(shape, keys)) for shape in SHAPES for (marker,) in narrow(shape.marker, keys)]


def _hinted(usage: Json, hint: object, detected: _Reader) -> _Reader:
    name = hint.lower().replace("_", "-") if type(hint) is str else None
    if name is None or name not in _FORMATS:
        raise Refused(f"format must be one of {', '.join(_FORMATS)}, or left out")
    name, keys = FORMAT_ALIASES.get(name, name), _KEYS.intersection(usage)
    for reader in (detected, *(_reader(shape, keys) for shape in SHAPES)):
        if reader.shape.name.startswith(name) and reader.input(usage) is not None:
            return reader
    raise Refused(f"format says {name}, but the usage has no input count in that shape; leave format out")


def _vercel_5_includes_cache(source: str, cache_fits: bool, warnings: list[str]) -> bool:
    cure = "send providerMetadata beside the usage"
    if re.search("anthropic|bedrock", source, re.IGNORECASE) or not cache_fits:
        warnings.append(f"Vercel AI SDK 5 leaves cache writes out of its usage, so none were counted: {cure}")
        return False
    if not source or "claude" in source:
        raise Refused(f"inputTokens may or may not contain cachedInputTokens: {cure}, or set provider")
    return True


def _refuse_unknown_counts(usage: Json, no_read: bool, no_write: bool) -> None:
    """A cache count under a key that we do not know must not pass for zero."""
    for name, kind in _cache_like_numbers(usage, "", depth=3):
        if no_write if kind == "write" else no_read:
            known = "cache_creation_input_tokens" if kind == "write" else "cache_read_input_tokens"
            raise Refused(
                f"{name} looks like a count of cache {kind}s, but is not a field of this usage shape: "
                f"send the provider's usage unchanged, or input_tokens (uncached) and {known}"
            )


def _cache_like_numbers(value: Any, parent: str, depth: int) -> Iterator[tuple[str, str]]:
    for key, item in value.items():
        if not item or item is True or len(key) > 64 or key == "prefix":
            continue
        if type(item) is dict or type(item) is list:
            for child in (item if type(item) is list else [item]) if depth else ():
                if type(child) is dict:
                    yield from _cache_like_numbers(child, f"{parent}{key}.", depth - 1)
        elif (kind := _kind(parent + key)) and (type(item) is not str or re.match(r"[ 0]*[1-9][0-9., ]*$", item)):
            yield re.sub(r"[^\w. -]", "?", parent + key, flags=re.ASCII), kind


@lru_cache(maxsize=1024)
def _kind(name: str) -> str | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
    not_a_count = (
        r"\b(miss(es|ed)?|un ?cached?|non? ?cached?|cost|usd|price|discount|savings?|rate|ratio|percent"
        r"|ttl$|key|id|ms|seconds|time|bytes|characters|diagnostics)\b"
    )
    if not re.search("cach|ephemeral", words) or re.search(not_a_count, words):
        return None
    return "write" if re.search("creat|writ|ephemeral", words) else "read"
