"""Describes the cached part of a prompt, block by block, in hashes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import blake2s
from typing import Any
from zlib import crc32

MAX_BLOCKS = 64
LONG_TEXT = 256
SLICE = 2**16  # copying a megabyte at once costs more in page faults than its checksum does
SEQUENCES = (list, tuple)
MARKER_KEYS = frozenset({"cache_control", "prompt_cache_breakpoint"})

# A block's name, and the values that make it up.
Block = tuple[str, Any]


@dataclass(frozen=True)
class Prompt:
    """A request as the cache sees it."""

    blocks: Iterable[Block]  # in cache order
    cached_whole: bool  # the provider adds a breakpoint at the end
    ttl: str | None  # the lifetime of that breakpoint, and of a marker that names none


class BlockHasher:
    def __init__(self, secret: str) -> None:
        self._keyed = blake2s(key=blake2s(_utf8(secret)).digest(), digest_size=8)

    def describe(self, prompt: Prompt) -> dict[str, object]:
        """The `prefix` and `cache_ttl` of a request. Both are absent if it caches nothing."""
        spelled: list[tuple[str, list[str]]] = []
        markers: list[dict[str, Any]] = []
        cached, ttl = 0, prompt.ttl
        for name, value in prompt.blocks:
            words: list[str] = []
            _spell(value, words, markers)
            spelled.append((name, words))
            if markers and not prompt.cached_whole:
                cached, ttl = len(spelled), markers[-1].get("ttl") or prompt.ttl
                markers.clear()
        if not prompt.cached_whole:
            del spelled[cached:]
        if not spelled:
            return {"cache_ttl": prompt.ttl} if prompt.cached_whole else {}
        if len(spelled) > MAX_BLOCKS:
            rest = spelled[MAX_BLOCKS - 1 :]
            spelled[MAX_BLOCKS - 1 :] = [(f"{rest[0][0]}+", [word for _, words in rest for word in words])]
        return {"prefix": [self._hash(name, words) for name, words in spelled], "cache_ttl": ttl}

    def _hash(self, name: str, words: list[str]) -> dict[str, object]:
        short, size = [], 0
        for word in words:
            if len(word) >= LONG_TEXT:
                length, word = _checksum(word)
                size += length - len(word)
            short.append(word)
        text = _utf8("\0".join(short))
        digest = self._keyed.copy()
        digest.update(text)
        return {"name": name, "hash": digest.hexdigest(), "bytes": size + len(text)}


def _checksum(text: str) -> tuple[int, str]:
    """A long text's size, and a stand-in for it that is several times quicker to get than a digest."""
    size = checksum = 0
    for start in range(0, len(text), SLICE):
        data = _utf8(text[start : start + SLICE])
        size, checksum = size + len(data), crc32(data, checksum)
    return size, f"{size} {checksum}"


def whole(name: str, value: object) -> Iterator[Block]:
    """A part of the request that counts as one block, if it is there."""
    if value:
        yield name, value


def message_blocks(name: str, messages: Iterable[Mapping[str, Any]]) -> Iterator[Block]:
    """A block for each part of each message. The role and any other fields go with the first part."""
    for index, message in enumerate(messages):
        envelope = dict(message)
        parts = as_parts(envelope.pop("content", None))
        if not parts:
            yield f"{name}[{index}]", envelope
        for place, part in enumerate(parts):
            yield f"{name}[{index}].content[{place}]", part if place else (envelope, part)


def as_parts(content: Any) -> list[Any]:
    """Content is a list of parts, or a string that stands for one."""
    return list(content) if isinstance(content, SEQUENCES) else [content] if content else []


def _spell(value: Any, words: list[str], markers: list[dict[str, Any]]) -> None:
    """Flatten JSON into `words`, setting cache markers aside.

    A text part is spelled as its text and a list as its items, so a string equals a list of one text part:
    apps switch between the two when they move a marker.
    """
    if isinstance(value, str):
        words.append(value)
    elif isinstance(value, dict):
        is_text = "text" in value and value.get("type") in ("text", "input_text")
        for key, item in value.items():
            if item is None or (is_text and key == "type"):
                continue
            if key in MARKER_KEYS and _is_marker(item):
                markers.append(item)
                continue
            if not (is_text and key == "text"):
                words.append(str(key))
            _spell(item, words, markers)
    elif isinstance(value, SEQUENCES):
        for item in value:
            _spell(item, words, markers)
    else:
        words.append(repr(value))


def _is_marker(value: object) -> bool:
    """A tool's schema or input may have a field of the same name."""
    return isinstance(value, dict) and (value.get("type") == "ephemeral" or value.get("mode") == "explicit")


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
