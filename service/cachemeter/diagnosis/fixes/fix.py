"""What a fix is: a way to rewrite the route's lookups, and the words for it."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from cachemeter.cache.layout import Layout
from cachemeter.cache.tree import Lookup
from cachemeter.diagnosis.observations import ObservedCall
from cachemeter.diagnosis.report import CauseName, Change

# Gives a call's lookup once the change is made, from its lookup before. It sees the calls in order.
Rewrite = Callable[[ObservedCall, Lookup], Lookup]


class Fix(NamedTuple):
    change: Change
    cause: CauseName | None
    detail: str
    rewrite: Rewrite
    in_all_routes: bool = False  # those that share the entries must make the change too
    ttl_seconds: int | None = None
    trusted_from: float = 0  # before this time, a read that the model cannot explain is not counted on


def relaid(edit_layout: Callable[[ObservedCall, Layout], Layout]) -> Rewrite:
    """A rewrite that changes only the layout."""
    return lambda each, lookup: replace(lookup, layout=edit_layout(each, lookup.layout))


def in_turn(first: Rewrite, second: Rewrite) -> Rewrite:
    return lambda each, lookup: second(each, first(each, lookup))
