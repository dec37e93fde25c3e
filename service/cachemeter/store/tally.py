"""The running totals, at each grain."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import TextClause, text

from cachemeter.economics.rates import PricedCall
from cachemeter.economics.totals import Totals
from cachemeter.store.database import Transaction, as_json, updating
from cachemeter.store.dialects import Dialect
from cachemeter.store.schema import COUNTS, GRAINS, totals
from cachemeter.times import BUCKET
from cachemeter.usage.call import Call


class Bucket(Struct, gc=False):
    oldest: float
    newest: float
    totals: Totals


# By start, route and tariff.
Buckets = dict[tuple[int, int, int], Bucket]


def add_up(calls: Iterable[tuple[Any, Call | PricedCall]]) -> Buckets:
    """Each call comes with its row of the `calls` table."""
    buckets: Buckets = {}
    for row, call in calls:
        at = call.at
        key = int(at) // BUCKET * BUCKET, row[0], row[2]
        bucket = buckets.get(key)
        if bucket is None:
            bucket = buckets[key] = Bucket(at, at, Totals())
        elif at > bucket.newest:
            bucket.newest = at
        elif at < bucket.oldest:
            bucket.oldest = at
        bucket.totals.count(call)
    return buckets


def apply(transaction: Transaction, buckets: Buckets, sign: str = "+") -> None:
    """Add the buckets to the totals of every grain, or take them away."""
    rows = [(*key, b.oldest, b.newest, *astuple(b.totals)) for key, b in buckets.items()]
    transaction.execute(_applying(transaction.dialect, sign), {"rows": as_json(rows)})


@cache
def _applying(dialect: Dialect, sign: str) -> TextClause:
    given = [column for column in totals.c if column.name != "grain"]
    cells = ", ".join(f'{dialect.json_cell(place, c)} AS "{c.name}"' for place, c in enumerate(given))
    grains = " UNION ALL ".join(f"SELECT {grain} AS grain" for grain in GRAINS)
    merges = {
        "oldest": dialect.least + "({old}, {new})",
        "newest": dialect.greatest + "({old}, {new})",
        **dict.fromkeys(COUNTS, "{old} + {new}"),
    }
    sums = ", ".join(f'{sign}sum("{name}")' for name in COUNTS)
    return text(
        f"WITH buckets AS MATERIALIZED (SELECT {cells} FROM {dialect.json_rows})"
        f" INSERT INTO totals SELECT grain, start / grain * grain, route, tariff, min(oldest), max(newest), {sums}"
        f" FROM buckets, ({grains}) AS grains WHERE true GROUP BY 1, 2, 3, 4"
        f" ON CONFLICT {updating(totals, merges)}"
    )
