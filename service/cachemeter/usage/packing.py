"""Packs a `prefix` small enough to keep with every call. The packing is part of the storage format.

The first byte is the version. Version 0 is that of release 0.1.0, which is only read. Version 1 goes on with

    2 + 2 bytes   how many hashes of each width follow
    3 bytes each  the hashes of the key, of the settings and of the blocks that the app writes
    2 bytes each  the hashes of the blocks of `_NARROW_KINDS`, and then of the pieces
    the rest      an `_Outline`, as deflated MessagePack
"""

import struct
import sys
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import compress, pairwise

import msgspec

from cachemeter.usage.fingerprint import BlockKind, Fingerprint, Marker, NameStep, Pieces, name_step
from cachemeter.usage.prefix_field import PrefixField, kind_named

ROOM_BYTES = 750  # with the rest of its row and its index, a fingerprint of this size takes under 1 KB on disk

_HEADER = struct.Struct("<BHH")
_WIDE, _NARROW = 3, 2

# These follow from the blocks before them, so few versions of one are ever compared. Their size adds to their hash.
_NARROW_KINDS = (BlockKind.ASSISTANT, BlockKind.TOOL_USE, BlockKind.TOOL_RESULT, BlockKind.THINKING)
_IS_NARROW = bytes(kind in _NARROW_KINDS for kind in range(256))
_IS_WIDE = bytes(not is_narrow for is_narrow in _IS_NARROW)

# A size is stored as its place in this scale: squares up to 4 KiB, and then steps of 4% up to 7 MB.
_SIZES = [root * root for root in range(64)] + [4096 * 26**step // 25**step for step in range(192)]
_SIZE_BOUNDS = [(low + high) // 2 for low, high in pairwise(_SIZES)]
_size_code = lru_cache(maxsize=8192)(partial(bisect_left, _SIZE_BOUNDS))
_SIZE_PLANES = [bytes(size >> shift & 0xFF for size in _SIZES) for shift in (0, 8, 16)]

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


def _pack(prefix: PrefixField, cut_blocks: list[int]) -> bytes:
    blocks = prefix.blocks
    steps, step_kinds, name_codes = _name_steps(tuple([b.name for b in blocks]), tuple([b.kind for b in blocks]))
    pieces = [(index, pieces) for index in cut_blocks if (pieces := blocks[index].pieces)]
    outline = _Outline(
        name_steps=steps,
        step_kinds=step_kinds,
        markers=tuple([Marker(index, block.marker) for index, block in enumerate(blocks) if block.marker is not None]),
        settings=list(prefix.settings),
        automatic_marker=prefix.automatic_marker,
        explicit=prefix.explicit,
        server_state=prefix.server_state,
        whole=prefix.whole,
        name_codes=name_codes,
        size_codes=_size_codes([block.bytes for block in blocks]),
        pieces=[(index, _size_codes(text.bytes), text.lines) for index, text in pieces],
    )
    hashes, kinds = [block.hash for block in blocks], _kinds(name_codes, step_kinds)
    wide = [prefix.key, *prefix.settings.values(), *compress(hashes, kinds.translate(_IS_WIDE))]
    narrow = list(compress(hashes, kinds.translate(_IS_NARROW)))
    for _, text in pieces:
        narrow += text.hashes
    return b"".join(
        [
            _HEADER.pack(1, len(wide), len(narrow)),
            _leading_bytes(wide, _WIDE),
            _leading_bytes(narrow, _NARROW),
            _deflated(_encode_outline(outline)),
        ]
    )


def unpack(packed: bytes) -> Fingerprint:
    """Read a fingerprint of any version."""
    if packed[0] == 0:
        return _unpack_version_0(packed[1:])
    wide, narrow, rest = _sections(packed)
    outline = _decode_outline(zlib.decompressobj(wbits=-12, zdict=_USUAL_WORDS).decompress(rest))
    wide_hashes = _numbers([wide[place::_WIDE] for place in range(_WIDE)])
    kinds = _kinds(outline.name_codes, outline.step_kinds)
    are_narrow = kinds.translate(_IS_NARROW)
    start = _NARROW * are_narrow.count(1)
    narrow_sizes = bytes(compress(outline.size_codes, are_narrow))
    narrow_hashes = _numbers([narrow[:start:_NARROW], narrow[1:start:_NARROW], narrow_sizes])
    by_width = [iter(wide_hashes[1 + len(outline.settings) :]), iter(narrow_hashes)]
    pieces = {}
    for index, size_codes, lines in outline.pieces:
        end = start + _NARROW * len(lines)
        piece_hashes = _numbers([narrow[start:end:_NARROW], narrow[start + 1 : end : _NARROW]])
        pieces[index] = Pieces(piece_hashes, _sizes(size_codes), array("I", lines))
        start = end
    return Fingerprint(
        key=wide_hashes[0],
        hashes=array("I", [next(by_width[is_narrow]) for is_narrow in are_narrow]),
        sizes=_sizes(outline.size_codes),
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


@lru_cache(maxsize=64)
def _name_steps(names: tuple[str, ...], kinds: tuple[str, ...]) -> tuple[tuple[NameStep, ...], bytes, bytes]:
    """The different steps from name to name, the kind of block that takes each, and each block's step."""
    if not "".join(names).isprintable():
        raise ValueError
    codes: dict[tuple[NameStep, str], int] = {}
    steps = map(name_step, ("", *names), names)
    name_codes = bytes([codes.setdefault(step, len(codes)) for step in zip(steps, kinds, strict=True)])
    return tuple([step for step, _ in codes]), bytes([BlockKind[kind.upper()] for _, kind in codes]), name_codes


@lru_cache(maxsize=256)
def _deflated(outline: bytes) -> bytes:
    deflate = zlib.compressobj(wbits=-12, memLevel=4, zdict=_USUAL_WORDS)
    return deflate.compress(outline) + deflate.flush()


def _kinds(name_codes: bytes, step_kinds: bytes) -> bytes:
    return name_codes.translate(step_kinds.ljust(256, b"\0"))


@lru_cache(maxsize=1024)
def _shared(steps: tuple[NameStep, ...]) -> tuple[NameStep, ...]:
    """One copy serves all the calls of a diagnosis."""
    return steps


def _leading_bytes(hashes: list[str], width: int) -> bytes:
    data = bytearray.fromhex("".join(hashes))
    if len(data) != 4 * len(hashes):
        raise ValueError
    for kept in range(4, width, -1):
        del data[kept - 1 :: kept]
    return bytes(data)


def _size_codes(sizes: list[int]) -> bytes:
    return bytes(map(_size_code, sizes))


def _sizes(codes: bytes) -> "array[int]":
    return _numbers([codes.translate(plane) for plane in _SIZE_PLANES])


def _numbers(planes: list[bytes]) -> "array[int]":
    """Numbers from their lowest bytes, their second bytes and so on, with no step in Python for each."""
    data = bytearray(4 * len(planes[0]))
    for place, plane in enumerate(planes):
        data[place if sys.byteorder == "little" else 3 - place :: 4] = plane
    return array("I", data)


_VERSION_0_KEY = -1
_VERSION_0_NAMES = "\n".join(
    [f"input[{i}]" for i in range(64)]
    + ["instructions", "tools", "system[0]", "system[1]"]
    + [f"messages[{i}].content[0]" for i in range(64)]
).encode()


def _unpack_version_0(data: bytes) -> Fingerprint:
    """A count, 32-bit hashes, sizes in KiB as 16-bit floats, and the deflated names."""
    count = data[0]
    numbers = struct.unpack_from(f"<{count}I{count}e", data, 1)
    text = zlib.decompressobj(wbits=-12, zdict=_VERSION_0_NAMES).decompress(data[1 + 6 * count :]).decode()
    names = tuple(text.split("\n"))
    steps, step_kinds, name_codes = _name_steps(names, tuple(map(kind_named, names)))
    return Fingerprint(
        key=_VERSION_0_KEY,
        hashes=array("I", numbers[:count]),
        sizes=array("I", [round(kib * 1024) for kib in numbers[count:]]),
        kinds=_kinds(name_codes, step_kinds),
        markers=(),
        pieces={},
        settings={},
        automatic_marker=None,
        explicit=False,
        server_state=False,
        whole=False,
        name_steps=steps,
        name_codes=name_codes,
    )
