"""Reads. A window is made of the coarsest totals that fit, so it costs the same however many calls it holds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, func, literal, select, union_all

from cachemeter.economics.prices import Prices
from cachemeter.economics.rates import PricedCall, Rates
from cachemeter.economics.totals import Totals, Usage
from cachemeter.store.database import Transaction
from cachemeter.store.names import all_tariffs
from cachemeter.store.schema import COUNTS, GRAINS, calls, names, state, totals
from cachemeter.times import BUCKET, DAY, HOUR, ceil, floor

FOREVER = 100_000 * DAY
KEEP_FINEST = 8 * DAY
_MAX_NAMED_BUCKETS = 2500

_ROUTES = select(names.c.name, names.c.id, names.c.first_seen, names.c.last_seen).where(names.c.kind == "route")
_LATEST_CALLS = (
    select(calls)
    .where(calls.c.route == bindparam("route"), calls.c.at >= bindparam("start"), calls.c.at < bindparam("end"))
    .order_by(calls.c.at.desc())
    .limit(bindparam("limit"))
)


def kept_from(now: float, pruned_before: float) -> dict[int, int]:
    """Since when the totals of each grain are kept."""
    finest = floor(now - KEEP_FINEST, DAY)
    return {BUCKET: finest, HOUR: min(finest, floor(pruned_before, DAY)), DAY: 0}


class Snapshot:
    """The database at one moment."""

    def __init__(self, transaction: Transaction, prices: Prices, now: float) -> None:
        self.transaction = transaction
        self.now = now
        self._prices = prices
        self._windows: dict[tuple[float, float, str | None], dict[str, Usage]] = {}

    @cached_property
    def last_arrivals(self) -> dict[str, float]:
        return {name: last for name, _, _, last in self._routes if last}

    @cached_property
    def first_arrivals(self) -> dict[str, float]:
        return {name: first for name, _, first, last in self._routes if last}

    @cached_property
    def route_ids(self) -> dict[str, int]:
        return {name: number for name, number, _, _ in self._routes}

    @cached_property
    def pruned_before(self) -> float:
        return self.transaction.scalar(select(state.c.pruned_before)) or 0

    def usage(self, start: float, end: float = FOREVER, route: str | None = None) -> dict[str, Usage]:
        """By route. Each edge moves outwards to the finest grain that is still kept there."""
        if (start, end, route) not in self._windows:
            pieces = _pieces(floor(start, self.grain_at(start)), ceil(end, self.grain_at(end)), GRAINS)
            by_id = self._sum(list(pieces), totals.c.route, start, end, route)
            self._windows[start, end, route] = {
                name: by_id[number] for name, number in self.route_ids.items() if number in by_id
            }
        return self._windows[start, end, route]

    def steps(self, route: str | None, start: int, end: int, step: int) -> dict[int, Usage]:
        """By the start of each step. `start` and `step` are multiples of `grain_at(start)`."""
        grains = [grain for grain in GRAINS if step % grain == 0 and start % grain == 0]
        beginning = (totals.c.start - start) // literal(step) * step + start
        return self._sum(list(_pieces(start, end, grains)), beginning, start, end, route)

    def grain_at(self, moment: float) -> int:
        kept = kept_from(self.now, self.pruned_before)
        return next((grain for grain in GRAINS if moment >= kept[grain]), DAY)

    def first_calls(self, since: float) -> dict[str, float]:
        """When each route's first call was, looking no further back than the day of `since`."""
        recent = (totals.c.grain == DAY) & (totals.c.start >= floor(since, DAY))
        query = select(totals.c.route, func.min(totals.c.oldest)).where(recent).group_by(totals.c.route)
        firsts = dict(self.transaction.rows(query))
        return {name: firsts[number] for name, number in self.route_ids.items() if number in firsts}

    def calls(self, route: str, start: float, end: float, limit: int) -> list[PricedCall]:
        """The latest `limit` calls of the stretch, oldest first."""
        return sorted((call for _, call in self.call_rows(route, start, end, limit)), key=attrgetter("at"))

    def call_rows(self, route: str, start: float, end: float, limit: int) -> list[tuple[list[Any], PricedCall]]:
        number = self.route_ids.get(route, 0)
        rows = self.transaction.rows(_LATEST_CALLS, route=number, start=start, end=end, limit=limit)
        rates = self._rates
        return [(row, PricedCall(rates[row[2]], *row[3:])) for row in rows]

    @cached_property
    def _routes(self) -> list[Any]:
        return sorted(self.transaction.rows(_ROUTES))

    @cached_property
    def _rates(self) -> dict[int, Rates]:
        return {number: self._prices.rates(tariff) for number, tariff in all_tariffs(self.transaction).items()}

    def _sum(
        self,
        pieces: list[tuple[int, int, int]],
        group: ColumnElement[Any],
        start: float,
        end: float,
        route: str | None,
    ) -> dict[int, Usage]:
        def rows_of(grain: int, first: int, last: int) -> Select[*tuple[Any, ...]]:
            query = select(group.label("grouped"), totals.c.tariff, *totals.c[COUNTS]).where(
                totals.c.grain == grain, totals.c.newest >= start, totals.c.oldest < end
            )
            buckets = range(first, min(last, ceil(self.now + HOUR, grain)), grain)
            if route is not None:
                query = query.where(totals.c.route == self.route_ids.get(route, 0))
            # Naming each bucket lets the key seek to the route, rather than pass over every other one.
            if route is not None and len(buckets) <= _MAX_NAMED_BUCKETS:
                return query.where(totals.c.start.in_(buckets))
            return query.where(totals.c.start >= first, totals.c.start < last)

        sums: dict[int, Usage] = defaultdict(dict)
        if pieces:
            rows = union_all(*(rows_of(*piece) for piece in pieces)).subquery()
            keys = rows.c.grouped, rows.c.tariff
            query = select(*keys, *(func.sum(column) for column in rows.c[COUNTS])).group_by(*keys)
            rates = self._rates
            for key, tariff, *counts in self.transaction.rows(query):
                sums[key][rates[tariff]] = Totals(*counts)
        return dict(sums)


def _pieces(start: int, end: int, grains: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Cover a stretch with as few buckets as can be: fine ones at the edges, coarse ones between."""
    fine, *coarser = grains
    if coarser and (first := ceil(start, coarser[0])) < (last := floor(end, coarser[0])):
        yield from _pieces(start, first, [fine])
        yield from _pieces(first, last, coarser)
        yield from _pieces(last, end, [fine])
    elif start < end:
        yield fine, start, end
