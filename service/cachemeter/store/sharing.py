"""Finding the routes that may have used the same cache entries as some calls."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import select, union

from cachemeter.store.schema import calls, names
from cachemeter.store.snapshot import Snapshot

_ROUTE_NUMBERS = select(names.c.id).where(names.c.kind == "route")


class EntrySpan(NamedTuple):
    """An entry of some size, and a time in which another call may have used it."""

    tokens: int
    start: float
    end: float
    tolerance: int = 0  # in tokens


def routes_using(snapshot: Snapshot, to_read: Iterable[EntrySpan], to_write: Iterable[EntrySpan]) -> set[str]:
    """The routes with a call that read, or wrote, an entry of such a size at such a time."""
    spans = [(calls.c.read, span) for span in to_read] + [(calls.c.read + calls.c.write, span) for span in to_write]
    if not spans:
        return set()
    # Naming each route lets the key seek to the span.
    queries = [
        select(calls.c.route).where(
            calls.c.route.in_(_ROUTE_NUMBERS),
            calls.c.at.between(span.start, span.end),
            size.between(span.tokens - span.tolerance, span.tokens + span.tolerance),
        )
        for size, span in spans
    ]
    snapshot.check_deadline()
    numbers = {number for (number,) in snapshot.transaction.rows(select(union(*queries).subquery()))}
    return {snapshot.settings.current_name(name) for name, number in snapshot.route_ids.items() if number in numbers}
