"""Stores calls, each once, with their totals.

No lock is taken first. A commit is planned from what the database is believed to hold, and its steps conflict if that
was wrong: a call is stored already, or another replica came first. The ledger then looks, and plans again.
"""

import math
import time
from collections.abc import Callable, Sequence

from msgspec import Struct
from sqlalchemy import select

from cachemeter.store import calls, tally
from cachemeter.store.bulk import Step, given
from cachemeter.store.calls import CallKey, CallRow, CountedCall
from cachemeter.store.database import Database
from cachemeter.store.errors import Conflict
from cachemeter.store.numbering import Numbering, Overflow
from cachemeter.store.schema import pruning
from cachemeter.times import MINUTE
from cachemeter.usage.call import Call

_ATTEMPTS = 50
_LOOK_FIRST_FOR = 10  # seconds after a repeat, since repeats come in runs and a conflict wastes a whole commit


class Receipt(Struct):
    """What became of one batch. The lists hold the `index` of calls."""

    accepted: int = 0
    duplicates: int = 0
    pruned: list[int] = []  # refused, since the same calls may have been counted and pruned
    beyond: Overflow = {}


class _Moment(Struct):
    at: float


_PRUNED_BEFORE = select(pruning.c.pruned_before)
_oldest = given(_Moment)
_NOT_PRUNED = select(_oldest).join_from(_oldest, pruning, _oldest.c.at >= pruning.c.pruned_before)


class Ledger:
    """For one thread at a time."""

    def __init__(self, database: Database, numbering: Numbering, keep_calls: float) -> None:
        self.on_stored: Callable[[list[tally.Bucket]], None] = lambda buckets: None
        self.accepted: dict[tuple[int, int], object] = {}
        self._database = database
        self._numbering = numbering
        self._too_young_to_prune = min(keep_calls, MINUTE) / 2
        self._pruned_before = 0.0
        self._look_first_until = 0.0

    def append(self, batches: Sequence[Sequence[Call]], now: float, deadline: float = math.inf) -> list[Receipt]:
        """Once this returns, the calls are on disk. None is stored after the deadline, by `time.monotonic`."""
        for _ in range(_ATTEMPTS):
            try:
                return self._store(batches, now, deadline)
            except Conflict:
                if time.monotonic() > deadline:
                    raise
                self._look_first_until = time.monotonic() + _LOOK_FIRST_FOR
                self._pruned_before = self._database.look_up(_Moment, _PRUNED_BEFORE)[0].at
        raise Conflict("other replicas keep storing the same calls")

    def _store(self, batches: Sequence[Sequence[Call]], now: float, deadline: float) -> list[Receipt]:
        receipts = [Receipt() for _ in batches]
        arrived: list[Call] = []
        receipt_of: list[Receipt] = []  # of each call in `arrived`
        for batch, receipt in zip(batches, receipts, strict=True):
            kept = [call for call in batch if call.at >= self._pruned_before]
            if len(kept) < len(batch):
                receipt.pruned = [call.index for call in batch if call.at < self._pruned_before]
            arrived += kept
            receipt_of += [receipt] * len(kept)

        rows = self._numbering.rows(arrived, [receipt.beyond for receipt in receipt_of], now)
        stored = self._find_stored(rows, now)
        fresh: dict[int, CallRow] = {}
        for row, receipt in zip(rows, receipt_of, strict=True):
            if row.key in fresh or row.key in stored:
                receipt.duplicates += 1
            else:
                receipt.accepted += 1
                fresh[row.key] = row

        added, dialect = list(fresh.values()), self._database.dialect
        buckets = tally.add_up(added)
        steps = [calls.adding(dialect, added), *tally.changing(dialect, buckets), self._numbering.marking_seen()]
        oldest = min((bucket.oldest for bucket in buckets), default=now)
        if oldest < now - self._too_young_to_prune:
            steps.append(Step(_NOT_PRUNED, [_Moment(oldest)], exact=True))  # last, to see a pruning that ran beside
        self._database.commit(steps, deadline)
        self._numbering.saved()
        self.on_stored(buckets)
        return receipts

    def _find_stored(self, rows: list[CallRow], now: float) -> dict[int, CountedCall]:
        keys = []
        if time.monotonic() < self._look_first_until:
            keys += [CallKey(row.route, row.key) for row in rows]
        if overflow := self._numbering.routes.overflow(now):  # it may have come before its route was admitted
            keys += [CallKey(overflow, row.key) for row in rows]
        if stored := calls.find(self._database, keys):
            self._look_first_until = time.monotonic() + _LOOK_FIRST_FOR
        return stored
