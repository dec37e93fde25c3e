"""Stores calls, each once, and their totals, in one transaction."""

from collections.abc import Callable, Sequence
from functools import cache
from random import getrandbits
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import TextClause, select, text
from xxhash import xxh3_64_intdigest

from cachemeter.config import Settings
from cachemeter.economics.prices import Prices
from cachemeter.economics.rates import Tariff
from cachemeter.economics.totals import Totals
from cachemeter.store import schema, tally
from cachemeter.store.database import Database, Transaction, Unavailable, as_json
from cachemeter.store.dialects import Dialect
from cachemeter.store.names import Places, number_tariffs
from cachemeter.times import MINUTE
from cachemeter.usage.call import OTHER, Call

_SIGNED = 2**63
_PRUNED_BEFORE = select(schema.state.c.pruned_before)


class Receipt(Struct):
    """What became of one batch. The lists hold the `index` of calls."""

    accepted: int = 0
    duplicates: int = 0
    pruned: list[int] = []  # refused, since their twins may have been counted and pruned
    beyond_routes: list[int] = []
    beyond_models: list[int] = []


class _Repeats(Exception):
    """Some of the calls were already stored."""


class Ledger:
    """For one thread at a time."""

    def __init__(self, database: Database, prices: Prices, settings: Settings) -> None:
        self._database = database
        self._prices = prices
        self._routes = Places("route", settings.max_routes, settings.routes, settings.keep_calls)
        self._models = Places("model", settings.max_models, settings.models, settings.keep_calls)
        self._tariffs: dict[Tariff, int] = {}
        self._expect_repeats = False
        self._never_pruned = min(settings.keep_calls, MINUTE) / 2  # younger calls spare a query
        # What this process has stored, by route and tariff number.
        self.accepted: dict[tuple[int, int], Totals] = {}
        self.route_names: dict[int, str] = {}
        self.tariffs: dict[int, Tariff] = {}

    def append(
        self, batches: Sequence[Sequence[Call]], now: float, still_wanted: Callable[[], bool] = lambda: True
    ) -> list[Receipt]:
        """Once this returns, the calls are on disk."""
        try:
            with self._database.write() as transaction:
                receipts, buckets = self._store(transaction, batches, now)
                # A sender that was told to retry must not find its calls counted twice.
                if not still_wanted():
                    raise Unavailable("the commit took too long")
        except BaseException as failure:
            self._routes.forget()
            self._models.forget()
            self._tariffs = {}
            if not isinstance(failure, _Repeats):
                raise
            self._expect_repeats = True
            return self.append(batches, now, still_wanted)

        for (_, route, tariff), bucket in buckets.items():
            before = self.accepted.get((route, tariff))
            self.accepted[route, tariff] = before + bucket.totals if before else bucket.totals
        return receipts

    def _store(
        self, transaction: Transaction, batches: Sequence[Sequence[Call]], now: float
    ) -> tuple[list[Receipt], tally.Buckets]:
        receipts = [Receipt() for _ in batches]
        fresh = self._rows(transaction, batches, receipts, now)

        # Repeats are rare, so look for them only after an insert has come up short.
        overflow = self._routes.overflow
        checked = self._expect_repeats or overflow is not None
        if checked:
            places = [row[:2] for row, _, _ in fresh.values()]
            if overflow is not None:  # it may have been stored before its route had a place
                places += [(overflow, key) for key in fresh]
            stored = transaction.scalar(_finding_stored(transaction.dialect), {"rows": as_json(places)})
            repeats = set(msgspec.json.decode(stored or "[]"))
            self._expect_repeats = bool(repeats)
            for key in repeats:
                receipt = fresh.pop(key)[2]
                receipt.accepted -= 1
                receipt.duplicates += 1
        if not fresh:
            return receipts, {}
        if transaction.insert(schema.calls, [entry[0] for entry in fresh.values()]) < len(fresh):
            raise Unavailable("calls vanished while being stored") if checked else _Repeats
        buckets = tally.add_up([entry[:2] for entry in fresh.values()])
        tally.apply(transaction, buckets)
        return receipts, buckets

    def _rows(
        self, transaction: Transaction, batches: Sequence[Sequence[Call]], receipts: list[Receipt], now: float
    ) -> dict[int, tuple[tuple[Any, ...], Call, Receipt]]:
        """A row of the `calls` table for each call, by key."""
        routes = self._routes.admit(transaction, {call.route: 0 for calls in batches for call in calls}, now)
        models = self._models.admit(transaction, {call.model: 0 for calls in batches for call in calls}, now)
        late = any(call.at < now - self._never_pruned for calls in batches for call in calls)
        pruned_before = (late and transaction.scalar(_PRUNED_BEFORE)) or 0
        tariff_of, route_names = self._prices.tariff, self.route_names
        rows: dict[int, tuple[tuple[Any, ...], Call, Receipt]] = {}

        for calls, receipt in zip(batches, receipts, strict=True):
            for call in calls:
                call.at = int(call.at * 1e5 + 0.5) / 1e5  # SQLite's JSON keeps 15 digits
                if call.at < pruned_before:
                    receipt.pruned.append(call.index)
                    continue
                # Apps reuse ids, so other counts make another call. Calls without an id are never merged.
                if call.id is None:
                    key = getrandbits(64) - _SIGNED
                else:
                    identity = f"{call.route}\n{call.id}\n{call.uncached} {call.write} {call.read}"
                    key = xxh3_64_intdigest(identity.encode()) - _SIGNED
                    if key in rows:
                        receipt.duplicates += 1
                        continue

                route = routes.get(call.route)
                if route is None:
                    receipt.beyond_routes.append(call.index)
                    route_names[route := routes[OTHER]] = OTHER
                else:
                    route_names[route] = call.route
                if call.model in models:
                    tariff = tariff_of(call, call.model)
                else:
                    receipt.beyond_models.append(call.index)
                    tariff = tariff_of(call, OTHER)

                row = (
                    route,
                    key,
                    self._tariffs.get(tariff) or self._number(transaction, tariff),
                    call.at,
                    call.uncached,
                    call.write,
                    call.write_1h,
                    call.write_12h,
                    call.read,
                    call.timed,
                    call.session and xxh3_64_intdigest(call.session.encode()) >> 17,
                    call.release,
                    call.region,
                    call.ttft_ms,
                    call.prefix,
                    call.miss_reason,
                )
                rows[key] = row, call, receipt
            receipt.accepted = len(calls) - len(receipt.pruned) - receipt.duplicates
        return rows

    def _number(self, transaction: Transaction, tariff: Tariff) -> int:
        self.tariffs = number_tariffs(transaction, tariff)
        self._tariffs = {known: number for number, known in self.tariffs.items()}
        return self._tariffs[tariff]


@cache
def _finding_stored(dialect: Dialect) -> TextClause:
    route, key = (dialect.json_cell(place, column) for place, column in enumerate(list(schema.calls.c)[:2]))
    return text(
        f"SELECT CAST({dialect.json_gather}({key}) AS text) FROM {dialect.json_rows}"
        f" WHERE (SELECT 1 FROM calls WHERE calls.route = {route} AND calls.key = {key}) = 1"
    )
