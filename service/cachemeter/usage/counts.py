"""A usage object, in any of the shapes of `formats/replies.json`, becomes disjoint counts."""

import re
from functools import lru_cache

from msgspec import Struct

from cachemeter.formats.replies import SHAPES, KeyPath, Shape, first_at
from cachemeter.usage.call import Caveat, Code, Refused
from cachemeter.usage.paths import Json, first_keys
from cachemeter.usage.unknown_counts import Kind, refuse_unknown_counts
from cachemeter.usage.values import MAX_COUNT, read_count

# The counts that are billed, and then those that only check them. Each has its place in a list, as that is fastest.
_BILLED = ("input", "tool_input", "read", "write", "write_short", "write_1h", "write_12h")
_COUNTS = (*_BILLED, "output", "reasoning", "total")

_SHAPE_KEYS = first_keys(path for shape in SHAPES for path in shape.markers + shape.input)
_ALIASES = {alias: shape.name for shape in SHAPES for alias in shape.aliases}
_FORMATS = dict.fromkeys([*(shape.name for shape in SHAPES), "openai", *_ALIASES])
_NO_INPUT = (
    "no input token count was found: send the provider's whole reply or its usage, "
    "and fold a stream into one record rather than sending its events"
)
_SEND_METADATA = "send providerMetadata beside the usage"


class Counts(Struct, gc=False):
    """`uncached`, `write` and `read` are disjoint; the long-lived writes are part of `write`."""

    uncached: int
    write: int = 0
    read: int = 0
    write_1h: int = 0
    write_12h: int = 0
    split_by_lifetime: bool = False
    writes_hidden: bool = False

    @property
    def tokens(self) -> int:
        return self.uncached + self.write + self.read


class _KeyTree:
    """The keys that a shape knows at one level of a usage."""

    def __init__(self, places: dict[KeyPath, int], prefix: str = "") -> None:
        self._prefix = prefix
        self._places = {path[0]: place for path, place in places.items() if len(path) == 1}
        self._branches = {
            key: _KeyTree(
                {path[1:]: place for path, place in places.items() if path[0] == key and path[1:]}, f"{prefix}{key}."
            )
            for key in first_keys(path for path in places if len(path) > 1)
        }

    def collect(self, usage: Json, found: list[int | None]) -> bool:
        """Put each count in its place. True if the usage also holds something that the shape does not know."""
        places, holds_more = self._places, False
        for key, value in usage.items():
            if type(value) is dict and key in self._branches:
                holds_more |= self._branches[key].collect(value, found)
            elif (place := places.get(key)) is None:
                if value:
                    holds_more = True
            elif value is not None:
                if type(value) is not int or not 0 <= value <= MAX_COUNT:
                    value = self._odd_count(value, key, place)
                known = found[place]
                if known is None or value > known:  # gateways repeat a count under several keys, or zero one
                    found[place] = value
        return holds_more

    def _odd_count(self, value: object, key: str, place: int) -> int:
        try:
            return read_count(value, self._prefix + key)
        except Refused:
            if place < len(_BILLED):
                raise
            return 0


class ShapeReader:
    """Reads the usages of one shape."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._keys = _KeyTree({path: place for place, name in enumerate(_COUNTS) for path in getattr(shape, name)})

    def read(self, usage: Json, warnings: list[Caveat], source: str = "", trusted: bool = False) -> Counts:
        """`source` is the provider or else the model. `trusted` says that the sender named the shape."""
        shape = self.shape
        found: list[int | None] = [None] * len(_COUNTS)
        holds_more = self._keys.collect(usage, found)
        sent, tool_input, read, write, short, hour, half_day, output, reasoning, total = found
        if sent is None:
            raise Refused(_NO_INPUT, Code.NO_INPUT_COUNT)
        if tool_input:
            sent += tool_input

        if shape.lifetime_list and (listed := first_at(usage, shape.lifetime_list)):
            short, hour = _listed_lifetimes(listed)
        split = (short or 0) + (hour or 0) + (half_day or 0)
        if split and (not write or (shape.lifetimes_may_exceed_write and split > write)):
            write = split
        if holds_more and (read is None or write is None):
            refuse_unknown_counts(usage, _missing(read, write))

        counts = Counts(sent, write or 0, read or 0)
        includes_cache = shape.includes_cache
        if includes_cache is None:
            includes_cache = _vercel_5_includes_cache(counts, write is not None, source, warnings)
        if not read and not write:
            return counts

        if total:
            # A total that is off by just the cache counts shows that the input leaves them out, and the reverse.
            cached, beyond = counts.read + counts.write, total - sent - (output or 0)
            if beyond != (reasoning or 0) and cached in (beyond, beyond - (reasoning or 0)):
                includes_cache = False
            elif beyond == 0 and shape.includes_cache is False and not trusted and cached <= sent:
                includes_cache = True  # a proxy's own count under Anthropic's key names
        if includes_cache:
            _take_cache_out(counts, warnings)
        if split:
            counts.split_by_lifetime = True
            counts.write_1h = min(hour or 0, counts.write)
            counts.write_12h = min(half_day or 0, counts.write - counts.write_1h)
        return counts


_READERS = [ShapeReader(shape) for shape in SHAPES]


def reader_for(usage: Json, format_hint: object = None) -> ShapeReader:
    """The reader of the shape that `format_hint` names or, without one, that the usage's keys show."""
    keys = _SHAPE_KEYS.intersection(usage)
    for marker, detected in _candidates(keys):
        if usage[marker] is not None:
            return _hinted(usage, format_hint, detected) if format_hint else detected
    raise Refused(_NO_INPUT, Code.NO_INPUT_COUNT)


def reader_named(name: str) -> ShapeReader:
    return next(reader for reader in _READERS if reader.shape.name == name)


@lru_cache(maxsize=1024)
def _candidates(keys: frozenset[str]) -> list[tuple[str, ShapeReader]]:
    return [
        (marker, reader)
        for reader in _READERS
        if first_keys(reader.shape.input) & keys
        for (marker,) in reader.shape.markers
        if marker in keys
    ]


def _hinted(usage: Json, hint: object, detected: ShapeReader) -> ShapeReader:
    if hint == detected.shape.name:
        return detected
    name = hint.lower().replace("_", "-") if type(hint) is str else ""
    if name not in _FORMATS:
        raise Refused(f"format must be one of {', '.join(_FORMATS)}, or left out", Code.BAD_FIELD)
    name = _ALIASES.get(name, name)
    for reader in (detected, *_READERS):
        if reader.shape.name.startswith(name) and any(usage.get(key) is not None for (key,) in reader.shape.input):
            return reader
    raise Refused(
        f"format says {name}, but the usage has no input count in that shape; leave format out", Code.NO_INPUT_COUNT
    )


def _missing(read: int | None, write: int | None) -> list[Kind]:
    if read is None:
        return ["read", "write"] if write is None else ["read"]
    return ["write"]


def _listed_lifetimes(listed: object) -> tuple[int, int]:
    """The short and the 1-hour writes in Bedrock's `cacheDetails`."""
    short = hour = 0
    for detail in listed if type(listed) is list else ():
        if type(detail) is not dict:
            raise Refused("cacheDetails must be a list of {ttl, inputTokens}", Code.BAD_COUNT)
        tokens = read_count(detail.get("inputTokens") or 0, "cacheDetails.inputTokens")
        if detail.get("ttl") == "1h":
            hour += tokens
        else:
            short += tokens
    return short, hour


def _take_cache_out(counts: Counts, warnings: list[Caveat]) -> None:
    """Until now, `counts.uncached` is an input count that contains the cache counts."""
    if counts.read + counts.write > counts.uncached:
        if max(counts.read, counts.write) > counts.uncached:
            reason = "a cache count exceeds the input count, so the input was taken to exclude it"
            warnings.append(Caveat(reason, Code.COUNTS_ADJUSTED))
            return
        reason = "cache reads and writes overlap, so the overlap was counted as read"
        warnings.append(Caveat(reason, Code.COUNTS_ADJUSTED))
        counts.write = max(counts.write - counts.read, 0)
    counts.uncached -= counts.read + counts.write


def _vercel_5_includes_cache(counts: Counts, has_writes: bool, source: str, warnings: list[Caveat]) -> bool:
    """Version 5 of the Vercel AI SDK passes on each provider's own input count, and leaves the writes out."""
    if has_writes:
        return False
    named_claude = "claude" in source
    if re.search("anthropic|bedrock", source, re.IGNORECASE) or counts.read > counts.uncached:
        counts.writes_hidden = True
    elif counts.read and (named_claude or not source):
        raise Refused(
            f"inputTokens may or may not contain cachedInputTokens: {_SEND_METADATA}, or set provider",
            Code.AMBIGUOUS_COUNTS,
        )
    else:
        counts.writes_hidden = named_claude
    if counts.writes_hidden:
        reason = f"Vercel AI SDK 5 leaves cache writes out of its usage, so none were counted: {_SEND_METADATA}"
        warnings.append(Caveat(reason, Code.WRITES_HIDDEN))
    return not counts.writes_hidden
