"""Reads a route's calls in order of time, a page at a time."""

from collections.abc import Iterator
from functools import cache
from operator import attrgetter

from sqlalchemy import bindparam, null, select

from cachemeter.economics.rates import PricedCall, Rates
from cachemeter.store.calls import CallRow
from cachemeter.store.database import Query
from cachemeter.store.queries import QueryRunner, has_known_facts
from cachemeter.store.schema import calls

PAGE = 2000  # calls

_LOWEST_KEY = 1 - 2**63


def call_rows(
    runner: QueryRunner, route: int, start: float, end: float, *, page: int, brief: bool, backwards: bool
) -> Iterator[CallRow]:
    """A `brief` row has no prefix."""
    key = _LOWEST_KEY  # with the time, where the last page ended
    while True:
        found = runner.rows(_page(brief, backwards), route=route, start=start, end=end, key=key, limit=page)
        rows = sorted([CallRow(*row) for row in found], key=attrgetter("at", "key"), reverse=backwards)
        yield from rows
        if len(rows) < page:
            return
        start, end = (start, rows[-1].at) if backwards else (rows[-1].at, end)
        key = rows[-1].key


def priced(row: CallRow, rates: Rates, release: str | None) -> PricedCall:
    return PricedCall(
        rates=rates,
        at=row.at,
        uncached=row.uncached,
        write=row.write,
        write_1h=row.write_1h,
        write_12h=row.write_12h,
        read=row.read,
        timed=bool(row.timed),
        session=row.session,
        account=row.account,
        release=release,
        region=row.region,
        ttft_ms=row.ttft_ms,
        miss_reason=row.miss_reason,
        prefix=row.prefix,
    )


@cache
def _page(brief: bool, backwards: bool) -> Query:
    at, key = calls.c.at, calls.c.key
    start, end = bindparam("start", type_=at.type), bindparam("end", type_=at.type)
    last_key = bindparam("key", type_=key.type)
    columns = [null() if brief and name == "prefix" else calls.c[name] for name in CallRow.__struct_fields__]
    query = select(*columns).where(calls.c.route == bindparam("route"), at >= start, at <= end, has_known_facts(calls))
    if backwards:
        query = query.where((at < end) | (key < last_key)).order_by(at.desc(), key.desc())
    else:
        query = query.where(at < end, (at > start) | (key > last_key)).order_by(at, key)
    return query.limit(bindparam("limit"))
