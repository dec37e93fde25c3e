"""A prompt's blocks, packed small enough to keep with every call. The packing is part of the storage format."""

import struct
import zlib
from base64 import b64decode, b64encode
from functools import lru_cache
from typing import Annotated, NamedTuple

import msgspec
from xxhash import xxh32_intdigest

from cachemeter.usage import packing

MAX_BLOCKS = 64

_USUAL_NAMES = "\n".join(
    [f"input[{i}]" for i in range(MAX_BLOCKS)]
    + ["instructions", "tools", "system[0]", "system[1]"]
    + [f"messages[{i}].content[0]" for i in range(MAX_BLOCKS)]
).encode()
_MAX_KIB = 65_504  # the largest 16-bit float


class Block(msgspec.Struct, gc=False):
    """One block in front of the last cache breakpoint. The hash covers this block alone."""

    name: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]
    hash: Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
    bytes: Annotated[int, msgspec.Meta(ge=0, le=10**12)] = 0


class Prefix(NamedTuple):
    names: tuple[str, ...]
    hashes: tuple[int, ...]  # 32 bits each
    kib: tuple[float, ...]  # sizes, good to three digits


def pack(value: object) -> str:
    """Raises ValueError unless `value` is a list of at most `MAX_BLOCKS` blocks."""
    if type(value) is not list or len(value) > MAX_BLOCKS:
        raise ValueError
    blocks = msgspec.convert(value, list[Block], strict=False)
    hashes = [xxh32_intdigest(block.hash.encode()) for block in blocks]
    sizes = [block.bytes / 1024 if block.bytes < _MAX_KIB * 1024 else _MAX_KIB for block in blocks]
    numbers = struct.pack(f"<B{len(blocks)}I{len(blocks)}e", len(blocks), *hashes, *sizes)
    return b64encode(numbers + _pack_names(tuple([block.name for block in blocks]))).decode()


def unpack(packed: str | bytes) -> Prefix:
    if isinstance(packed, bytes):
        fingerprint = packing.unpack(packed)
        return Prefix(fingerprint.names, tuple(fingerprint.hashes), tuple(size / 1024 for size in fingerprint.sizes))
    data = b64decode(packed)
    n = data[0]
    numbers = struct.unpack_from(f"<{n}I{n}e", data, 1)
    return Prefix(_unpack_names(data[1 + 6 * n :]), numbers[:n], numbers[n:])


@lru_cache(maxsize=512)
def _pack_names(names: tuple[str, ...]) -> bytes:
    if not "".join(names).isprintable():
        raise ValueError
    deflate = zlib.compressobj(wbits=-12, memLevel=4, zdict=_USUAL_NAMES)
    return deflate.compress("\n".join(names).encode()) + deflate.flush()


@lru_cache(maxsize=512)
def _unpack_names(data: bytes) -> tuple[str, ...]:
    return tuple(zlib.decompressobj(wbits=-12, zdict=_USUAL_NAMES).decompress(data).decode().split("\n"))
