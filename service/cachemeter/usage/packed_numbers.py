"""Columns of hashes and sizes as bytes and back, with no step in Python for each number."""

import sys
from array import array
from binascii import hexlify, unhexlify
from bisect import bisect_left
from itertools import pairwise

# A size is stored as its place in this scale: squares up to 4 KiB, and then steps of 4% up to 7 MB.
_SIZES = [root * root for root in range(0, 64, 3)] + [4096 * 26**step // 25**step for step in range(1, 192)]
_SIZE_BOUNDS = [(low + high) // 2 for low, high in pairwise(_SIZES)]
_SIZE_PLANES = [bytes(size >> shift & 0xFF for size in _SIZES).ljust(256, b"\0") for shift in (0, 8, 16)]
_TABLED_SIZES = 2**16
_CODE_OF_SIZE = b"".join(
    bytes([code]) * (high - low)
    for code, (low, high) in enumerate(pairwise([-1, *_SIZE_BOUNDS]))
    if low < _TABLED_SIZES
)

_HASH_DIGITS = 8


def first_digits(hashes: list[str], width: int) -> bytes:
    """The first `width` digits of each. Raises ValueError unless each has eight hexadecimal digits."""
    digits = bytearray(hexlify(unhexlify("".join(hashes))))
    if len(digits) != _HASH_DIGITS * len(hashes):
        raise ValueError
    for kept in range(_HASH_DIGITS, width, -1):
        del digits[kept - 1 :: kept]
    return bytes(digits)


def hashes_of(digits: bytes, width: int, highest_bytes: bytes = b"") -> "array[int]":
    """Numbers from hashes of `width` digits, six at most. Each takes one of the `highest_bytes`, if there are any."""
    padded = bytearray(b"000000") * (len(digits) // width)
    for place in range(width):
        padded[place::6] = digits[place::width]
    data = unhexlify(padded)
    return _from_planes([data[0::3], data[1::3], data[2::3], highest_bytes or bytes(len(data) // 3)])


def size_codes(sizes: list[int]) -> bytes:
    return bytes([_CODE_OF_SIZE[size] if size < _TABLED_SIZES else bisect_left(_SIZE_BOUNDS, size) for size in sizes])


def sizes_of(codes: bytes) -> "array[int]":
    return _from_planes([codes.translate(plane) for plane in _SIZE_PLANES])


def _from_planes(planes: list[bytes]) -> "array[int]":
    """Numbers from their lowest bytes, their second bytes and so on."""
    data = bytearray(4 * len(planes[0]))
    for place, plane in enumerate(planes):
        data[place if sys.byteorder == "little" else 3 - place :: 4] = plane
    return array("I", data)
