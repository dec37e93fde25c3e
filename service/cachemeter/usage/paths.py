"""Finding values in nested JSON. A spec such as `a.b | c` means the first of those paths that has one.

Senders repeat the same few layouts, so callers narrow each spec once to the keys that a layout has,
and reuse the function that they get.
"""

import re
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from cachemeter.usage.call import Refused

Json = dict[str, Any]
Finder = Callable[[Json], Any]
Counter = Callable[[Json], int | None]

MAX_COUNT = 10**10


def roots(*specs: str) -> frozenset[str]:
    """The top-level keys that these specs look at."""
    return frozenset(path.partition(".")[0] for spec in specs for path in re.findall(r"[\w.]+", spec))


def dig(value: Any, path: list[str]) -> Any:
    for key in path:
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


def narrow(spec: str, keys: frozenset[str]) -> list[list[str]]:
    return [path for alias in spec.split("|") if (path := alias.strip().split("."))[0] in keys]


def nothing(_: Json) -> None:
    return None


def finder(spec: str, keys: frozenset[str]) -> Finder:
    paths = narrow(spec, keys)
    if not paths:
        return nothing
    if len(paths) == 1 and len(paths[0]) == 1:
        return itemgetter(paths[0][0])

    def find(record: Json) -> Any:
        for path in paths:
            if value := dig(record, path):
                return value
        return None

    return find


def counter(spec: str, keys: frozenset[str]) -> Counter:
    """Like `finder`, for a token count, which is None where no path has one. `a + b` adds two counts."""
    if "+" in spec:
        first, second = (counter(term, keys) for term in spec.split("+"))
        return lambda usage: None if (n := first(usage)) is None else n + (second(usage) or 0)

    aliases = [(path[0], path[1:], ".".join(path)) for path in narrow(spec, keys)]

    def count(usage: Json) -> int | None:
        found = None
        for key, rest, name in aliases:
            value = dig(usage[key], rest) if rest else usage[key]
            if type(value) is not int or not 0 <= value <= MAX_COUNT:
                # `cache_creation` is a count in the flat form, and Anthropic's lifetime split otherwise.
                if value is None or (name == "cache_creation" and type(value) is dict):
                    continue
                value = as_count(value, name)
            if value:
                return value
            found = 0
        return found

    return count if aliases else nothing


def as_count(value: object, name: str) -> int:
    if type(value) is str and re.fullmatch(r" *[0-9]{1,20}(\.0+)? *", value):
        value = int(value.partition(".")[0])
    elif type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int or value < 0:
        raise Refused(f"{name} must be a whole number of tokens, 0 or more")
    if value > MAX_COUNT:
        raise Refused(f"{name} is above the limit of {MAX_COUNT:,} tokens; send each call on its own")
    return value
