"""What a fix is: a way to rewrite the route's lookups, and the words for it."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.layout import Layout
from cachemeter.cache.tree import Lookup
from cachemeter.diagnosis.report import CauseName, Change

# Gives a call's lookup once the change is made, from its index and its lookup before. It sees the calls in order.
Rewrite = Callable[[int, Lookup], Lookup]


class Fix(NamedTuple):
    change: Change
    cause: CauseName | None
    detail: str
    rewrite: Rewrite
    in_all_routes: bool = False  # those that share the entries must make the change too


def relaid(edit_layout: Callable[[int, Layout], Layout]) -> Rewrite:
    return lambda index, lookup: replace(lookup, layout=edit_layout(index, lookup.layout))
