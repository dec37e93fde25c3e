"""Turns a prompt into its `prefix`: names, sizes and hashes, and none of its text."""

from hashlib import sha256
from zlib import crc32

from .pieces import piece_ends
from .requests import Json, Prompt, PromptBlock, lifetime_seconds
from .spelling import REQUESTS, utf8

_PIECE_RULES = REQUESTS["pieces"]
_TEXT_KINDS = ("system", "user", "assistant")
_REMEMBERED_TEXTS = 256


class Fingerprinter:
    """Fingerprints match only if they were made with the same salt."""

    def __init__(self, salt: str = "") -> None:
        self._key = sha256(utf8(salt)).digest()
        self._known_pieces: dict[tuple[int, str], Json | None] = {}  # by the size and hash of their block

    def prefix(self, prompt: Prompt) -> Json:
        """The value of a record's `prefix` field."""
        default_ttl = prompt.cache_options.get("ttl")
        rows = []
        for block in prompt.blocks:
            row = {
                "name": block.name,
                "kind": block.kind,
                "hash": self._hash(block.spelled, block.speaker),
                "bytes": block.size,
            }
            if block.markers:
                row["marker"] = lifetime_seconds(block.markers[-1].get("ttl") or default_ttl)
            rows.append(row)
        for index in _texts_to_cut(prompt.blocks):
            if pieces := self._pieces(prompt.blocks[index].spelled, str(rows[index]["hash"])):
                rows[index]["pieces"] = pieces

        prefix: Json = {"key": self._hash(b""), "blocks": rows}
        if prompt.settings:
            prefix["settings"] = {name: self._hash(value) for name, value in sorted(prompt.settings.items())}
        if prompt.automatic_marker:
            prefix["automatic_marker"] = lifetime_seconds(prompt.automatic_marker.get("ttl"))
        if prompt.cache_options.get("mode") == "explicit":
            prefix["explicit"] = True
        if prompt.server_state:
            prefix["server_state"] = True
        return prefix

    def _hash(self, data: bytes | memoryview, speaker: str = "") -> str:
        """A checksum reads the text several times faster than a digest would, and the digest then hides it."""
        return sha256(self._key + utf8(f"{speaker} {len(data)} {crc32(data)}")).hexdigest()[:8]

    def _pieces(self, text: bytes, block_hash: str) -> Json | None:
        identity = (len(text), block_hash)
        try:
            return self._known_pieces[identity]
        except KeyError:
            if len(self._known_pieces) >= _REMEMBERED_TEXTS:
                self._known_pieces.clear()
        pieces = self._known_pieces[identity] = self._cut(text)
        return pieces

    def _cut(self, text: bytes) -> Json | None:
        ends = piece_ends(text)
        if len(ends) == 1:
            return None
        spans = list(zip([0, *ends], ends, strict=False))
        view = memoryview(text)
        return {
            "hashes": [self._hash(view[start:end]) for start, end in spans],
            "bytes": [end - start for start, end in spans],
            "lines": [text.count(b"\n", start, end - 1) + 1 for start, end in spans],
        }


def _texts_to_cut(blocks: list[PromptBlock]) -> list[int]:
    """The first long texts, where a change loses the most, and any other that is much of the request."""
    long_texts = [
        index
        for index, block in enumerate(blocks)
        if block.size >= _PIECE_RULES["min_text_bytes"] and block.kind in _TEXT_KINDS and type(block.value) is str
    ]
    first = _PIECE_RULES["first_texts"]
    large = _PIECE_RULES["min_share_of_request"] * sum([block.size for block in blocks])
    return long_texts[:first] + [index for index in long_texts[first:] if blocks[index].size >= large]
