"""Finding values in nested JSON, quickly.

Senders repeat the same few sets of keys, so callers narrow each list of paths once to the keys that a record has,
and reuse the function that they get.
"""

import re
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

from cachemeter.formats.replies import KeyPath, Paths, first_at, value_at

Json = dict[str, Any]
Finder = Callable[[Json], Any]


def first_keys(paths: Iterable[KeyPath]) -> frozenset[str]:
    return frozenset(path[0] for path in paths)


def narrow(paths: Paths, keys: frozenset[str]) -> Paths:
    """The paths that start with one of `keys`."""
    return tuple(path for path in paths if path[0] in keys)


def finder(paths: Paths, keys: frozenset[str]) -> Finder | None:
    """What finds the first value at `paths` in a record with these keys, or None if such a record has none."""
    paths = narrow(paths, keys)
    if not paths:
        return None
    if len(paths) == 1 and len(paths[0]) == 1:
        return itemgetter(paths[0][0])
    return lambda record: first_at(record, paths)


def roots(*specs: str) -> frozenset[str]:
    return frozenset(path.partition(".")[0] for spec in specs for path in re.findall(r"[\w.]+", spec))


def dig(value: Any, path: list[str]) -> Any:
    return value_at(value, tuple(path))
