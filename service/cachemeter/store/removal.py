"""Pruning old calls, and deleting unwanted ones. Both go in small steps, so that ingest carries on between."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import delete, func, select, tuple_, update

from cachemeter import UserError
from cachemeter.economics.prices import Prices
from cachemeter.economics.totals import requests_in
from cachemeter.store import tally
from cachemeter.store.database import Database, Transaction
from cachemeter.store.schema import GRAINS, alerts, calls, deliveries, names, state, totals
from cachemeter.store.snapshot import FOREVER, Snapshot, kept_from
from cachemeter.times import DAY, ceil, format_time

STEP = 2000  # rows
KEEP_ALERTS = 35 * DAY


@contextmanager
def _step(database: Database) -> Iterator[Transaction]:
    with database.write() as transaction:
        started = time.monotonic()
        yield transaction
    time.sleep(min(time.monotonic() - started, 0.1))  # the writer's turn


def prune(database: Database, now: float, keep_calls: float) -> Iterator[None]:
    """Yields after each step, so that the caller can stop."""
    horizon = now - keep_calls
    with database.read() as transaction:
        oldest = select(func.min(calls.c.at)).where(calls.c.route == names.c.id).scalar_subquery()
        routes = [route for (route,) in transaction.rows(select(names.c.id).where(oldest < horizon))]
    while routes:
        with _step(database) as transaction:
            room = STEP
            while routes and room > 0:
                removed = _prune_calls(transaction, routes[-1], horizon, room)
                if removed < room:
                    routes.pop()
                room -= max(removed, 20)
        yield

    for grain in GRAINS[:-1]:
        removed = STEP
        while removed == STEP:
            with _step(database) as transaction:
                kept = kept_from(now, transaction.scalar(select(state.c.pruned_before)) or 0)[grain]
                old = select(*totals.primary_key).where(totals.c.grain == grain, totals.c.start < kept)
                chosen = tuple_(*totals.primary_key).in_(old.limit(STEP))
                removed = transaction.execute(delete(totals).where(chosen)).rowcount
            yield

    with database.write() as transaction:
        transaction.execute(delete(alerts).where(alerts.c.ends_at < now - KEEP_ALERTS))
        transaction.execute(delete(deliveries).where(deliveries.c.due_at < now - KEEP_ALERTS))


def _prune_calls(transaction: Transaction, route: int, horizon: float, limit: int) -> int:
    old = select(calls.c.at, calls.c.key).where(calls.c.route == route, calls.c.at < horizon)
    rows = transaction.rows(old.order_by(calls.c.at).limit(limit))
    if rows:
        _delete_calls(transaction, route, [key for _, key in rows])
        # From now on a call of that time could be one that was counted already.
        mark = max(at for at, _ in rows) + 0.001
        transaction.execute(update(state).where(state.c.pruned_before < mark).values(pruned_before=mark))
    return len(rows)


def _delete_calls(transaction: Transaction, route: int, keys: list[int]) -> None:
    transaction.execute(delete(calls).where(calls.c.route == route, calls.c.key.in_(keys)))


def check_deletable(snapshot: Snapshot, start: float, end: float) -> None:
    """Where the calls are pruned, only totals are left to delete, and they go by whole days."""
    first_whole_day = ceil(snapshot.pruned_before, DAY)
    if start < snapshot.pruned_before and (start % DAY or (end < first_whole_day and end % DAY)):
        raise UserError(
            f"calls before {format_time(snapshot.pruned_before)} are kept only as daily totals: "
            "give from and to as whole UTC days there"
        )


def count_deletable(snapshot: Snapshot, route: str, start: float, end: float) -> int:
    check_deletable(snapshot, start, end)
    split = _split(snapshot, start, end)
    number = snapshot.route_ids.get(route, 0)
    kept = select(func.count()).where(calls.c.route == number, calls.c.at >= split, calls.c.at < end)
    pruned = snapshot.usage(start, split, route).get(route, {}) if start < split else {}
    return (snapshot.transaction.scalar(kept) or 0) + requests_in(pruned)


def _split(snapshot: Snapshot, start: float, end: float) -> float:
    """Before this moment totals are deleted outright; after it, call by call."""
    return min(ceil(snapshot.pruned_before, DAY), end) if start < snapshot.pruned_before else start


def delete_route(database: Database, prices: Prices, route: str, start: float, end: float, now: float) -> None:
    """After each step the totals still equal the calls, so a deletion that was cut short can be run again."""
    done = False
    while not done:
        with _step(database) as transaction:
            snapshot = Snapshot(transaction, prices, now)
            check_deletable(snapshot, start, end)
            number, split = snapshot.route_ids.get(route, 0), _split(snapshot, start, end)
            rows = snapshot.call_rows(route, start, end, STEP)
            _delete_calls(transaction, number, [row[1] for row, _ in rows])
            if buckets := tally.add_up((row, call) for row, call in rows if call.at >= split):
                tally.apply(transaction, buckets, "-")
                starts = {start // grain * grain for start, _, _ in buckets for grain in GRAINS}
                empty = totals.c.hits + totals.c.partials + totals.c.misses + totals.c.plain <= 0
                touched = totals.c.grain.in_(GRAINS), totals.c.start.in_(starts), totals.c.route == number
                transaction.execute(delete(totals).where(*touched, empty))
            if done := len(rows) < STEP:
                days = totals.c.grain.in_(GRAINS), totals.c.start >= start, totals.c.start < split
                transaction.execute(delete(totals).where(*days, totals.c.route == number))
                if start == 0 and end == FOREVER:  # it gives its place up
                    transaction.execute(update(names).where(names.c.id == number).values(last_seen=0))
