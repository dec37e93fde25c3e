"""Reads. A window is made of the coarsest totals that fit, so it costs the same however many calls it holds."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from heapq import merge
from itertools import islice
from operator import attrgetter
from typing import Any
from unicodedata import normalize

from sqlalchemy import ColumnElement, Integer, Table, bindparam, func, literal, null, select, union_all

from cachemeter.config import Settings
from cachemeter.economics.prices import PriceBook, Prices
from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import Totals, Usage, plus
from cachemeter.store.calls import CallRow
from cachemeter.store.database import Query, Transaction
from cachemeter.store.errors import Unavailable
from cachemeter.store.names import NameRow
from cachemeter.store.schema import (
    COUNTS,
    GRAINS,
    LONG_GRAIN,
    NO_RELEASE,
    STORED_GRAINS,
    calls,
    names,
    pruning,
    tariffs,
    totals,
)
from cachemeter.store.stretches import Stretch, cover, in_lots
from cachemeter.store.tariffs import all_tariffs
from cachemeter.times import BUCKET, DAY, HOUR, ceil, floor

FOREVER = 100_000 * DAY
KEEP_FINEST = 8 * DAY

_ROWS_A_QUERY = 200_000  # of totals, roughly; it bounds a query's memory and the time between checks of the deadline
_BUCKETS_A_QUERY = 2500
_CALLS_A_QUERY = 2000
_WINDOWS_REMEMBERED = 16
_RECENT = 35 * DAY

_ROUTES = select(names).where(names.c.kind == "route")
_RELEASE_NAMES = select(names.c.id, names.c.name).where(names.c.kind == "release", names.c.scope == bindparam("route"))
_HIGHEST_NUMBERS = select(
    select(func.max(names.c.id)).label("highest_name"), select(func.max(tariffs.c.id)).label("highest_tariff")
)
_HIGHEST_NAME, _HIGHEST_TARIFF = (bindparam(name, type_=Integer) for name in ("highest_name", "highest_tariff"))
_PRUNED_BEFORE = select(pruning.c.pruned_before)
_FIRST_DAY = select(totals.c.start).where(totals.c.grain == DAY).order_by(totals.c.start).limit(1)
_LAST_DAY = select(totals.c.start).where(totals.c.grain == DAY).order_by(totals.c.start.desc()).limit(1)


def kept_from(now: float, pruned_before: float) -> dict[int, int]:
    """Since when the totals of each grain are kept."""
    finest = floor(now - KEEP_FINEST, DAY)
    return {BUCKET: finest, HOUR: min(finest, floor(pruned_before, DAY)), DAY: 0}


class Snapshot:
    """The database at one moment. A route includes its `aliases`, and goes by its current name."""

    def __init__(
        self, transaction: Transaction, prices: Prices, settings: Settings, now: float, deadline: float = math.inf
    ) -> None:
        self.transaction = transaction
        self.settings = settings
        self.now = now
        self._prices = prices
        self._deadline = deadline
        self._windows: dict[tuple[float, float, str | None], dict[str, Usage]] = {}
        self._releases: dict[int, dict[int, str | None]] = {}

    def check_deadline(self) -> None:
        """Raises `Unavailable` once nobody waits for the answer. Long loops call it."""
        if time.monotonic() > self._deadline:
            raise Unavailable("the read took too long")

    @cached_property
    def routes(self) -> set[str]:
        """All that were ever stored."""
        return set(self._route_names.values())

    @cached_property
    def route_ids(self) -> dict[str, int]:
        """By the name that the calls were sent under."""
        return {row.name: row.id for row in self._route_rows}

    def numbers_of(self, route: str) -> list[int]:
        return self._route_numbers.get(route, [])

    @cached_property
    def first_arrivals(self) -> dict[str, float]:
        rows = sorted((row for row in self._route_rows if row.last_seen), key=attrgetter("first_seen"), reverse=True)
        return {self._route_names[row.id]: row.first_seen for row in rows}

    @cached_property
    def last_arrivals(self) -> dict[str, float]:
        rows = sorted((row for row in self._route_rows if row.last_seen), key=attrgetter("last_seen"))
        return {self._route_names[row.id]: row.last_seen for row in rows}

    @cached_property
    def pruned_before(self) -> float:
        return self.transaction.scalar(_PRUNED_BEFORE) or 0

    def grain_at(self, moment: float) -> int:
        kept = kept_from(self.now, self.pruned_before)
        return next((grain for grain in GRAINS if moment >= kept[grain]), DAY)

    def usage(self, start: float, end: float = FOREVER, route: str | None = None) -> dict[str, Usage]:
        """By route. Each edge moves outwards to the finest grain that is still kept there."""
        window = start, end, route
        if (by_route := self._windows.pop(window, None)) is None:
            by_route = {}
            for number, usage in self._sum(totals.c.route, self._window(start, end), start, end, route).items():
                name = route or self._route_names[number]
                by_route[name] = plus(by_route[name], usage) if name in by_route else usage
            by_route = dict(sorted(by_route.items()))
        if len(self._windows) == _WINDOWS_REMEMBERED:
            del self._windows[next(iter(self._windows))]  # the one that was asked for longest ago
        self._windows[window] = by_route
        return by_route

    def steps(self, route: str | None, start: int, end: int, step: int) -> dict[int, Usage]:
        """By the start of each step. `start` and `step` are multiples of `grain_at(start)`."""
        grains = [grain for grain in STORED_GRAINS if step % grain == 0 and start % grain == 0]
        beginning = (totals.c.start - start) // literal(step) * step + start
        return self._sum(beginning, self._cover(start, end, grains), start, end, route)

    def release_usage(self, route: str, start: float = 0, end: float = FOREVER) -> dict[str | None, Usage]:
        """By release. None stands for the calls that name none."""
        release_names, by_release = self._release_names(route), defaultdict[str | None, Usage](dict)
        for number, usage in self._sum(totals.c.release, self._window(start, end), start, end, route).items():
            by_release[release_names[number]] = plus(by_release[release_names[number]], usage)
        return dict(by_release)

    def release_spans(self, route: str) -> dict[str | None, tuple[float, float]]:
        """The time of each release's first and last call ever."""
        release_names, spans = self._release_names(route), dict[str | None, tuple[float, float]]()
        query = (
            select(totals.c.release, func.min(totals.c.oldest), func.max(totals.c.newest))
            .where(self._within(Stretch(DAY, *self._stored_days), route))
            .group_by(totals.c.release)
        )
        for number, first, last in self._rows(query):
            known_first, known_last = spans.get(release_names[number], (first, last))
            spans[release_names[number]] = min(first, known_first), max(last, known_last)
        return spans

    def first_calls(self, since: float) -> dict[str, float]:
        """When each route's first call was, looking no further back than the day of `since`."""
        firsts = self._by_route(func.min(totals.c.oldest), floor(since, DAY))
        return dict(sorted(firsts, key=lambda first: -first[1]))

    @cached_property
    def last_calls(self) -> dict[str, float]:
        """When each route's last call was, by the calls' own clock, if it had one in the last five weeks."""
        lasts = self._by_route(func.max(totals.c.newest), floor(self.now - _RECENT, DAY))
        return dict(sorted(lasts, key=lambda last: last[1]))

    def last_call(self, route: str) -> float | None:
        """However long ago it was."""
        return max((last for _, last in self.release_spans(route).values()), default=None)

    def calls(self, route: str, start: float, end: float, limit: int, brief: bool = False) -> list[PricedCall]:
        """The latest `limit` calls of the stretch, oldest first. A `brief` call has no prefix."""
        page = min(limit, _CALLS_A_QUERY)
        sources = [self._calls(n, route, start, end, page, brief, backwards=True) for n in self.numbers_of(route)]
        return list(islice(merge(*sources, key=attrgetter("at"), reverse=True), limit))[::-1]

    def each_call(
        self, route: str, start: float = 0, end: float = FOREVER, brief: bool = False
    ) -> Iterator[PricedCall]:
        """Oldest first, without holding them all."""
        numbers = self.numbers_of(route)
        sources = [self._calls(n, route, start, end, _CALLS_A_QUERY, brief, backwards=False) for n in numbers]
        return merge(*sources, key=attrgetter("at"))

    def _rows(self, query: Query, **parameters: object) -> list[Any]:
        self.check_deadline()
        return self.transaction.rows(query, **parameters, **self._highest_numbers)

    @cached_property
    def _route_rows(self) -> list[NameRow]:
        return self.transaction.structs(NameRow, _ROUTES)

    @cached_property
    def _route_names(self) -> dict[int, str]:
        """Release 0.1.0 stored a name in whichever Unicode form it came."""
        return {row.id: self.settings.current_name(normalize("NFC", row.name)) for row in self._route_rows}

    @cached_property
    def _route_numbers(self) -> dict[str, list[int]]:
        numbers = defaultdict(list)
        for row in self._route_rows:
            for name in {row.name, self._route_names[row.id]}:  # an old name still finds its own calls
                numbers[name].append(row.id)
        return numbers

    def _release_names(self, route: str) -> dict[int, str | None]:
        found: dict[int, str | None] = {NO_RELEASE: None}
        for number in self.numbers_of(route):
            if number not in self._releases:
                self._releases[number] = dict(self._rows(_RELEASE_NAMES, route=number))
            found |= self._releases[number]
        return found

    @cached_property
    def _book(self) -> PriceBook:
        return self._prices.book(all_tariffs(self.transaction))

    @cached_property
    def _highest_numbers(self) -> dict[str, int]:
        """Citus's workers are read after its coordinator, so they may hold rows whose names this snapshot lacks."""
        return {key: number or 0 for key, number in self.transaction.execute(_HIGHEST_NUMBERS).one()._asdict().items()}

    @cached_property
    def _stored_days(self) -> tuple[int, int]:
        """The start of the first day that has calls, and the end of the last."""
        first, last = self.transaction.scalar(_FIRST_DAY), self.transaction.scalar(_LAST_DAY)
        return (0, 0) if first is None or last is None else (first, last + DAY)

    def _window(self, start: float, end: float) -> list[Stretch]:
        return self._cover(floor(start, self.grain_at(start)), ceil(end, self.grain_at(end)), STORED_GRAINS)

    def _cover(self, start: int, end: int, grains: Sequence[int]) -> list[Stretch]:
        first, last = self._stored_days
        start, end = max(start, floor(first, LONG_GRAIN)), min(end, ceil(last, LONG_GRAIN))
        return cover(start, end, grains, self._book.changes)

    def _within(self, stretch: Stretch, route: str | None) -> ColumnElement[bool]:
        of_grain = (totals.c.grain == stretch.grain) & _is_numbered(totals)
        if route is None:
            return of_grain & totals.c.start.between(stretch.start, stretch.end - 1) & (totals.c.route <= _HIGHEST_NAME)
        # Naming each bucket lets the key seek to the route, rather than pass over every other one.
        starts = totals.c.start.in_(range(stretch.start, min(stretch.end, self._stored_days[1]), stretch.grain))
        return of_grain & starts & totals.c.route.in_(self.numbers_of(route))

    def _sum(
        self, group: ColumnElement[Any], stretches: list[Stretch], start: float, end: float, route: str | None
    ) -> dict[int, Usage]:
        """The stretches' totals by `group`, without the buckets whose calls all lie outside `start` to `end`."""
        rows_a_bucket = 1 if route else 3 * len(self._route_rows) or 1
        buckets_a_query = min(max(_ROWS_A_QUERY // rows_a_bucket, 1), _BUCKETS_A_QUERY)
        overlapping = select(group.label("grouped"), totals.c.tariff, *totals.c[COUNTS]).where(
            totals.c.newest >= start, totals.c.oldest < end
        )
        sums: dict[int, Usage] = defaultdict(dict)
        for lot in in_lots(stretches, buckets_a_query, self._book.changes):
            rows = union_all(*(overlapping.where(self._within(stretch, route)) for stretch in lot)).subquery()
            keys = rows.c.grouped, rows.c.tariff
            query = select(*keys, *(func.sum(column) for column in rows.c[COUNTS])).group_by(*keys)
            for key, tariff, *counts in self._rows(query):
                usage, rates = sums[key], self._book.rates(tariff, lot[0].start)
                usage[rates] = usage[rates] + Totals(*counts) if rates in usage else Totals(*counts)
        return dict(sums)

    def _by_route(self, aggregate: ColumnElement[Any], since: int) -> list[tuple[str, float]]:
        stretches = cover(since, ceil(self._stored_days[1], LONG_GRAIN), (DAY, LONG_GRAIN))
        query = select(totals.c.route, aggregate).group_by(totals.c.route)
        return [
            (self._route_names[number], value)
            for stretch in stretches
            for number, value in self._rows(query.where(self._within(stretch, None)))
        ]

    def _calls(
        self, number: int, route: str, start: float, end: float, page: int, brief: bool, backwards: bool
    ) -> Iterator[PricedCall]:
        rates, release_names = self._book.rates, self._release_names(route)
        key = 1 - 2**63  # with the time, where the last page ended
        while True:
            found = self._rows(
                _page_of_calls(brief, backwards), route=number, start=start, end=end, key=key, limit=page
            )
            rows = [CallRow(*row) for row in found]
            rows.sort(key=attrgetter("at", "key"), reverse=backwards)
            for row in rows:
                yield PricedCall(
                    rates=rates(row.tariff, row.at),
                    at=row.at,
                    uncached=row.uncached,
                    write=row.write,
                    write_1h=row.write_1h,
                    write_12h=row.write_12h,
                    read=row.read,
                    timed=bool(row.timed),
                    session=row.session,
                    account=row.account,
                    release=release_names[row.release],
                    region=row.region,
                    ttft_ms=row.ttft_ms,
                    miss_reason=row.miss_reason,
                    prefix=row.prefix,
                )
            if len(rows) < page:
                return
            start, end = (start, rows[-1].at) if backwards else (rows[-1].at, end)
            key = rows[-1].key


@lru_cache
def _is_numbered(table: Table) -> ColumnElement[bool]:
    """See `Snapshot._highest_numbers`."""
    return (table.c.release <= _HIGHEST_NAME) & (table.c.tariff <= _HIGHEST_TARIFF)


@lru_cache
def _page_of_calls(brief: bool, backwards: bool) -> Query:
    at, key = calls.c.at, calls.c.key
    start, end = bindparam("start", type_=at.type), bindparam("end", type_=at.type)
    last_key = bindparam("key", type_=key.type)
    columns = [null() if brief and name == "prefix" else calls.c[name] for name in CallRow.__struct_fields__]
    query = select(*columns).where(calls.c.route == bindparam("route"), at >= start, at <= end, _is_numbered(calls))
    if backwards:
        query = query.where((at < end) | (key < last_key)).order_by(at.desc(), key.desc())
    else:
        query = query.where(at < end, (at > start) | (key > last_key)).order_by(at, key)
    return query.limit(bindparam("limit"))
