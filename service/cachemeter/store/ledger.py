"""Stores calls, each once, with their totals.

No lock is taken first. A commit is planned from what the database is believed to hold, and its steps conflict if that
was wrong: a call is stored already, or another replica came first. The ledger then looks, and plans again.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from sqlalchemy import select

from cachemeter.store import calls, tally
from cachemeter.store.bulk import Step, given
from cachemeter.store.calls import CallKey, CallRow, CountedCall, key_of
from cachemeter.store.database import Database
from cachemeter.store.errors import Conflict
from cachemeter.store.numbering import Numbering, Overflow
from cachemeter.store.schema import pruning
from cachemeter.store.spans import revise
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


class _Arrivals(Struct):
    calls: list[Call] = []
    receipts: list[Receipt] = []  # of each call's batch


class _Moment(Struct):
    at: float


_PRUNED_BEFORE = select(pruning.c.pruned_before)
_oldest = given(_Moment)
_NOT_PRUNED = select(_oldest).join_from(_oldest, pruning, _oldest.c.at >= pruning.c.pruned_before)


class Ledger:
    """For one thread at a time."""

    def __init__(self, database: Database, numbering: Numbering, keep_calls: float) -> None:
        self.on_stored: Callable[[list[tally.Bucket]], None] = lambda buckets: None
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
                self._expect_repeats()
                self._pruned_before = self._database.look_up(_Moment, _PRUNED_BEFORE)[0].at
        raise Conflict("other replicas keep storing the same calls")

    def _store(self, batches: Sequence[Sequence[Call]], now: float, deadline: float) -> list[Receipt]:
        receipts = [Receipt() for _ in batches]
        records, spans = _Arrivals(), _Arrivals()
        for batch, receipt in zip(batches, receipts, strict=True):
            for call in batch:
                if call.at < self._pruned_before:
                    receipt.pruned.append(call.index)
                else:
                    arrivals = records if call.sighting is None else spans
                    arrivals.calls.append(call)
                    arrivals.receipts.append(receipt)

        steps: list[Step] = []
        removed: list[CountedCall] = []
        if spans.calls:
            keeping_spans, removed = self._merge(spans, records, now)
            steps = [keeping_spans, calls.removing(removed)]
        added = self._new_rows(records, removed, now)
        buckets, dialect = tally.add_up(added), self._database.dialect
        steps += [calls.adding(dialect, added), *tally.changing(dialect, buckets, tally.add_up(removed))]
        steps.append(self._numbering.marking_seen())
        oldest = min([bucket.oldest for bucket in buckets], default=now)
        if oldest < now - self._too_young_to_prune:
            steps.append(Step(_NOT_PRUNED, [_Moment(oldest)], exact=True))  # last, to see a pruning that ran beside

        self._database.commit(steps, deadline)
        self._numbering.saved()
        self.on_stored(tally.add_up(_not_replacing(added, removed)) if removed else buckets)
        if spans.calls:
            _count_merged_as_duplicates(batches, receipts, len(removed))
        return receipts

    def _merge(self, spans: _Arrivals, records: _Arrivals, now: float) -> tuple[Step, list[CountedCall]]:
        """Adds the spans' calls to `records`. Returns the step that keeps the spans, and the rows they supersede."""
        revision = revise(self._database, spans.calls, now, self._looks_first())
        if revision.had_spans:
            self._expect_repeats()
        receipt_of = {
            span.sighting.group: receipt
            for span, receipt in zip(spans.calls, spans.receipts, strict=True)
            if span.sighting
        }
        for group, merged in revision.calls.items():
            recent = [call for call in merged if call.at >= self._pruned_before]
            records.calls += recent
            records.receipts += [receipt_of[group]] * len(recent)
        routes = self._numbering.route_numbers(revision.superseded, now)
        keys = [CallKey(route, key_of(call)) for route, call in zip(routes, revision.superseded, strict=True)]
        return revision.step, list(calls.find(self._database, keys + self._in_overflow(keys, now)).values())

    def _new_rows(self, records: _Arrivals, removed: list[CountedCall], now: float) -> list[CallRow]:
        """The rows that are believed not to be stored yet. The receipts count them, and the others."""
        rows = self._numbering.rows(records.calls, [receipt.beyond for receipt in records.receipts], now)
        keys = [CallKey(row.route, row.key) for row in rows] if self._looks_first() else []
        stored = calls.find(self._database, keys + self._in_overflow(rows, now))
        if taken := stored.keys() - {row.key for row in removed}:
            self._expect_repeats()
        new_rows = []
        for row, receipt in zip(rows, records.receipts, strict=True):
            if row.key in taken:
                receipt.duplicates += 1
            else:
                receipt.accepted += 1
                taken.add(row.key)
                new_rows.append(row)
        return new_rows

    def _in_overflow(self, rows: Sequence[CallRow | CallKey], now: float) -> list[CallKey]:
        """Where the same calls are if they came before their routes were admitted."""
        overflow = self._numbering.routes.overflow(now)
        return [CallKey(overflow, row.key) for row in rows] if overflow else []

    def _looks_first(self) -> bool:
        return time.monotonic() < self._look_first_until

    def _expect_repeats(self) -> None:
        self._look_first_until = time.monotonic() + _LOOK_FIRST_FOR


def _not_replacing(added: list[CallRow], removed: list[CountedCall]) -> Iterator[CallRow]:
    """The rows of calls that were not counted before. Every span of a call gives the same size of prompt."""
    replaced = Counter(row.uncached + row.write + row.read for row in removed)
    for row in added:
        size = row.uncached + row.write + row.read
        replaced[size] -= 1
        if replaced[size] < 0:
            yield row


def _count_merged_as_duplicates(batches: Sequence[Sequence[Call]], receipts: list[Receipt], replaced: int) -> None:
    """A span that adds no call is a duplicate, even where it corrects one."""
    for batch, receipt in zip(batches, receipts, strict=True):
        if any(call.sighting for call in batch):
            corrections = min(replaced, receipt.accepted)
            receipt.accepted, replaced = receipt.accepted - corrections, replaced - corrections
            sent = len({call.index for call in batch} - set(receipt.pruned))
            receipt.duplicates = max(sent - receipt.accepted, 0)
