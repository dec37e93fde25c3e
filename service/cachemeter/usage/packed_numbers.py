"""Columns of hashes and sizes as bytes and back, with no step in Python for each number."""

import sys
from array import array
from bisect import bisect_left
from itertools import pairwise

# A size is stored as its place in this scale: squares up to 4 KiB, and then steps of 4% up to 7 MB.
_SIZES = [root * root for root in range(64)] + [4096 * 26**step // 25**step for step in range(192)]
_SIZE_BOUNDS = [(low + high) // 2 for low, high in pairwise(_SIZES)]
_SIZE_PLANES = [bytes(size >> shift & 0xFF for size in _SIZES) for shift in (0, 8, 16)]
_TABLED_SIZES = 2**16
_CODE_OF_SIZE = b"".join(
    bytes([code]) * (high - low)
    for code, (low, high) in enumerate(pairwise([-1, *_SIZE_BOUNDS]))
    if low < _TABLED_SIZES
)

_HASH_BYTES = 4


def from_hex(hashes: list[str]) -> bytes:
    data = bytes.fromhex("".join(hashes))
    if len(data) != _HASH_BYTES * len(hashes):
        raise ValueError
    return data


def shortened(hashes: bytes, width: int) -> bytes:
    """The first `width` bytes of each."""
    data = bytearray(hashes)
    for kept in range(_HASH_BYTES, width, -1):
        del data[kept - 1 :: kept]
    return bytes(data)


def size_codes(sizes: list[int]) -> bytes:
    return bytes([_CODE_OF_SIZE[size] if size < _TABLED_SIZES else bisect_left(_SIZE_BOUNDS, size) for size in sizes])


def sizes_of(codes: bytes) -> "array[int]":
    return from_planes([codes.translate(plane) for plane in _SIZE_PLANES])


def from_planes(planes: list[bytes]) -> "array[int]":
    """Numbers from their lowest bytes, their second bytes and so on."""
    data = bytearray(4 * len(planes[0]))
    for place, plane in enumerate(planes):
        data[place if sys.byteorder == "little" else 3 - place :: 4] = plane
    return array("I", data)
