"""Packs a `prefix` small enough to keep with every call. The packing is part of the storage format.

The first byte is the version. Version 0 is in `first_packing`. Version 1 goes on with

    2 + 2 bytes   how many hashes of each width follow
    3 bytes each  the hashes of the key, of the settings and of the blocks that the app writes
    2 bytes each  the hashes of the blocks of `_NARROW_KINDS`, and then of the pieces
    the rest      an `_Outline`, as deflated MessagePack
"""

import struct
import zlib
from array import array
from collections.abc import Callable
from functools import lru_cache
from itertools import compress

import msgspec
from xxhash import xxh32_digest

from cachemeter.usage import first_packing
from cachemeter.usage.fingerprint import BlockKind, Fingerprint, Marker, NameCodes, NameStep, Pieces, code_names
from cachemeter.usage.packed_numbers import from_hex, from_planes, shortened, size_codes, sizes_of
from cachemeter.usage.prefix_field import ListedBlock, PrefixField

ROOM_BYTES = 750  # with the rest of its row and its index, a fingerprint of this size takes under 1 KB on disk

_HEADER = struct.Struct("<BHH")
_WIDE, _NARROW = 3, 2

# These follow from the blocks before them, so few versions of one are ever compared. Their size adds to their hash.
_NARROW_KINDS = (BlockKind.ASSISTANT, BlockKind.TOOL_USE, BlockKind.TOOL_RESULT, BlockKind.THINKING)
_IS_NARROW = bytes(kind in _NARROW_KINDS for kind in range(256))
_IS_WIDE = bytes(not is_narrow for is_narrow in _IS_NARROW)

_USUAL_WORDS = (
    b"\xaatext_format\xa6effort\xb0prompt_cache_key\xa8thinking\xabtool_choice\xacinstructions\xa9contents[\xa8].parts["
    b"\xa6input[\xad].tool_calls[\x92\x92\xa6tools[\xa1]\x91\x92\x92\xa7system[\xa1]\x91"
    b"\x92\x93\xa9messages[\xaa].content[\xa1]\x92\x01\x00"
)


class _Outline(msgspec.Struct, array_like=True, gc=False):
    """All but the hashes."""

    name_steps: tuple[NameStep, ...]
    step_kinds: bytes  # the kind of the blocks that take each step
    markers: tuple[Marker, ...]
    settings: list[str]
    automatic_marker: int | None
    explicit: bool
    server_state: bool
    whole: bool
    name_codes: bytes
    size_codes: bytes
    pieces: list[tuple[int, bytes, list[int]]]  # a block's index, and its pieces' size codes and lines


_encode_outline = msgspec.msgpack.Encoder().encode
_decode_outline = msgspec.msgpack.Decoder(_Outline).decode


def pack(prefix: PrefixField, mostly_read: bool = False) -> bytes:
    """Raises ValueError if a hash is not hexadecimal, or the names are too irregular.

    A long conversation makes room by keeping the pieces of its first text and its large ones only. If it was
    `mostly_read` from the cache it keeps none: its texts did not change, and its earlier turns have their pieces.
    """
    cut_blocks = [index for index, block in enumerate(prefix.blocks) if block.pieces]
    packed = _pack(prefix, cut_blocks)
    if len(packed) <= ROOM_BYTES:
        return packed
    large = sum([block.bytes for block in prefix.blocks]) / 4
    kept = [index for index in cut_blocks if index == cut_blocks[0] or prefix.blocks[index].bytes > large]
    if mostly_read:
        kept = []
    return packed if kept == cut_blocks else _pack(prefix, kept)


def pack_list(blocks: list[ListedBlock]) -> bytes:
    """A plain list shows no markers or settings, and its key is zero."""
    names = code_names(tuple([block.name for block in blocks]))
    outline = _Outline(
        name_steps=names.steps,
        step_kinds=names.step_kinds,
        markers=(),
        settings=[],
        automatic_marker=None,
        explicit=False,
        server_state=False,
        whole=False,
        name_codes=names.codes,
        size_codes=size_codes([block.bytes for block in blocks]),
        pieces=[],
    )
    return _joined(
        from_hex(["00000000"]) + b"".join([xxh32_digest(block.hash.encode()) for block in blocks]), b"", outline
    )


def _pack(prefix: PrefixField, cut_blocks: list[int]) -> bytes:
    blocks = prefix.blocks
    names = code_names(tuple([block.name for block in blocks]), tuple([block.kind for block in blocks]))
    pieces = [(index, pieces) for index in cut_blocks if (pieces := blocks[index].pieces)]
    outline = _Outline(
        name_steps=names.steps,
        step_kinds=names.step_kinds,
        markers=tuple([Marker(index, block.marker) for index, block in enumerate(blocks) if block.marker is not None]),
        settings=list(prefix.settings),
        automatic_marker=prefix.automatic_marker,
        explicit=prefix.explicit,
        server_state=prefix.server_state,
        whole=prefix.whole,
        name_codes=names.codes,
        size_codes=size_codes([block.bytes for block in blocks]),
        pieces=[(index, size_codes(text.bytes), text.lines) for index, text in pieces],
    )
    hashes, kinds = [block.hash for block in blocks], names.kinds
    wide = [prefix.key, *prefix.settings.values(), *compress(hashes, kinds.translate(_IS_WIDE))]
    narrow = list(compress(hashes, kinds.translate(_IS_NARROW)))
    for _, text in pieces:
        narrow += text.hashes
    return _joined(from_hex(wide), from_hex(narrow), outline)


def _joined(wide: bytes, narrow: bytes, outline: _Outline) -> bytes:
    wide, narrow = shortened(wide, _WIDE), shortened(narrow, _NARROW)
    header = _HEADER.pack(1, len(wide) // _WIDE, len(narrow) // _NARROW)
    return b"".join([header, wide, narrow, _deflated(_encode_outline(outline))])


def unpack(packed: bytes) -> Fingerprint:
    """Read a fingerprint of any version."""
    if packed[0] == 0:
        return first_packing.unpack(packed[1:])
    wide, narrow, rest = _sections(packed)
    outline = _decode_outline(zlib.decompressobj(wbits=-12, zdict=_USUAL_WORDS).decompress(rest))
    wide_hashes = from_planes([wide[place::_WIDE] for place in range(_WIDE)])
    kinds = NameCodes(outline.name_steps, outline.step_kinds, outline.name_codes).kinds
    are_narrow = kinds.translate(_IS_NARROW)
    start = _NARROW * are_narrow.count(1)
    narrow_sizes = bytes(compress(outline.size_codes, are_narrow))
    narrow_hashes = from_planes([narrow[:start:_NARROW], narrow[1:start:_NARROW], narrow_sizes])
    by_width = [iter(wide_hashes[1 + len(outline.settings) :]), iter(narrow_hashes)]
    pieces = {}
    for index, piece_sizes, lines in outline.pieces:
        end = start + _NARROW * len(lines)
        piece_hashes = from_planes([narrow[start:end:_NARROW], narrow[start + 1 : end : _NARROW]])
        pieces[index] = Pieces(piece_hashes, sizes_of(piece_sizes), array("I", lines))
        start = end
    return Fingerprint(
        key=wide_hashes[0],
        hashes=array("I", [next(by_width[is_narrow]) for is_narrow in are_narrow]),
        sizes=sizes_of(outline.size_codes),
        kinds=kinds,
        markers=outline.markers,
        pieces=pieces,
        settings=dict(zip(outline.settings, wide_hashes[1:], strict=False)),
        automatic_marker=outline.automatic_marker,
        explicit=outline.explicit,
        server_state=outline.server_state,
        whole=outline.whole,
        name_steps=_shared(outline.name_steps),
        name_codes=outline.name_codes,
    )


def map_hashes(packed: bytes, replace: Callable[[bytes], bytes]) -> bytes:
    """A freshly packed fingerprint, with each hash replaced by another of the same width."""
    wide, narrow, rest = _sections(packed)
    layout = f"{_WIDE}s" * (len(wide) // _WIDE) + f"{_NARROW}s" * (len(narrow) // _NARROW)
    hashes = struct.unpack(layout, wide + narrow)
    return b"".join([packed[: _HEADER.size], *map(replace, hashes), rest])


def _sections(packed: bytes) -> tuple[bytes, bytes, bytes]:
    """The wide hashes, the narrow hashes and the outline."""
    _, wide_count, narrow_count = _HEADER.unpack_from(packed)
    wide_end = _HEADER.size + _WIDE * wide_count
    narrow_end = wide_end + _NARROW * narrow_count
    return packed[_HEADER.size : wide_end], packed[wide_end:narrow_end], packed[narrow_end:]


@lru_cache(maxsize=256)
def _deflated(outline: bytes) -> bytes:
    deflate = zlib.compressobj(wbits=-12, memLevel=4, zdict=_USUAL_WORDS)
    return deflate.compress(outline) + deflate.flush()


@lru_cache(maxsize=1024)
def _shared(steps: tuple[NameStep, ...]) -> tuple[NameStep, ...]:
    """One copy serves all the calls of a diagnosis."""
    return steps
