"""The parts, wired together."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from msgspec import UNSET, Struct, UnsetType

from cachemeter.config import Settings
from cachemeter.notify.dispatcher import Dispatcher
from cachemeter.runtime.evaluator import Evaluator
from cachemeter.runtime.hash_key import hash_key
from cachemeter.runtime.instruments import Instruments
from cachemeter.runtime.savings import SavingsRefresher
from cachemeter.store import Store, Unavailable, removal
from cachemeter.store.ledger import Prepared, Receipt
from cachemeter.store.numbering import MAX_RELEASES
from cachemeter.store.probe import probe
from cachemeter.store.tariffs import MAX_TARIFFS
from cachemeter.store.threads import in_thread
from cachemeter.store.writer import PATIENCE, Writer
from cachemeter.times import MINUTE, Clock
from cachemeter.usage.call import OTHER, Batch, Code, Note
from cachemeter.words import counted

PRUNE_EVERY = 5 * MINUTE
LAST_DELIVERY_TIME = 5  # seconds that shutdown waits for an attempt under way

_PRUNED = "timestamp is too old: calls of that time have been pruned, so this one could count twice"
# For each limit, the kind of name that a call beyond it loses, and why.
_OVERFLOWS = {
    "max_routes": ("route", "max_routes ({settings.max_routes:,}) is reached: raise it, or keep ids out of names"),
    "max_models": ("model", "max_models ({settings.max_models:,}) is reached: raise it, or keep ids out of names"),
    "tariffs": ("model", f"their model has {MAX_TARIFFS} combinations of provider, tier and lifetime already"),
    "releases": ("release", f"their route has {MAX_RELEASES} releases within a day: keep ids out of release names"),
}

log = logging.getLogger(__name__)


class Reply(Struct):
    accepted: int
    duplicates: int
    rejected: list[Note]
    warnings: list[Note] | UnsetType = UNSET
    skipped: int | UnsetType = UNSET  # records that rightly count nothing


class Service:
    def __init__(self, settings: Settings, clock: Clock = time.time, store: Store | None = None) -> None:
        self.settings = settings
        self.clock = clock
        self.store = store or Store(settings)
        self.hash_key = hash_key(settings)
        self.instruments = instruments = Instruments(settings)
        self.store.ledger.on_stored = lambda buckets: instruments.accepted.add(buckets, self.store.numbering)
        self.writer = Writer(self.store.ledger, clock, instruments.commits.observe)
        self.evaluator = Evaluator(self.store, settings, clock)
        self.savings = SavingsRefresher(self.store, clock, look_every=settings.evaluate_every)
        self.dispatchers = [
            Dispatcher(c, self.store, settings, clock, lambda *labels: instruments.deliveries.labels(*labels).inc())
            for c in settings.notify
        ]
        self._overflows_logged: set[str] = set()
        instruments.queued.set_function(lambda: self.writer.queued)

    @asynccontextmanager
    async def running(self, by_itself: bool = True) -> AsyncIterator[None]:
        """Unless it runs `by_itself`, the caller decides when to evaluate, deliver and prune."""
        tasks = [asyncio.create_task(self.writer.run())]
        delivering = []
        if by_itself:
            every = self.settings.evaluate_every
            tasks.append(asyncio.create_task(_repeat("evaluating the rules", self._evaluate, every)))
            tasks.append(asyncio.create_task(_repeat("pruning", self.prune, MINUTE)))
            tasks.append(asyncio.create_task(_repeat("refreshing the savings", self.savings.take_turn, MINUTE)))
            delivering = [asyncio.create_task(dispatcher.run()) for dispatcher in self.dispatchers]
        try:
            yield
        finally:
            for dispatcher in self.dispatchers:
                dispatcher.stop()
            if delivering:
                await asyncio.wait(delivering, timeout=LAST_DELIVERY_TIME)
            for task in tasks + delivering:
                task.cancel()
            await asyncio.wait(tasks + delivering)
            self.store.close()

    async def accept(self, batch: Batch, prepared: Prepared | None = None) -> Reply:
        """Returns once the batch's calls are on disk. A large one is best `prepared` off the event loop."""
        prepared = prepared or self.store.ledger.prepare(batch.calls)
        receipt = await self.writer.submit(prepared) if batch.calls else Receipt()
        if receipt.pruned:
            batch.rejected += [Note(index, _PRUNED, Code.TOO_OLD) for index in receipt.pruned]
            batch.rejected.sort(key=lambda note: note.index)
        if receipt.beyond:
            for limit in filter(receipt.beyond.__contains__, _OVERFLOWS):
                self._report_overflow(batch, limit, receipt.beyond[limit])
        if batch.rejected:
            self.instruments.rejected.inc(len(batch.rejected))
        if receipt.duplicates:
            self.instruments.duplicates.inc(receipt.duplicates)
        warnings, skipped = batch.warnings or UNSET, batch.skipped or UNSET
        return Reply(receipt.accepted, receipt.duplicates, batch.rejected, warnings, skipped)

    async def check_ready(self) -> None:
        """Raises `Unavailable` unless calls can be stored."""
        calls = self.writer.without_room  # a nearly full disk still takes a small commit
        await in_thread(probe, self.store.database, calls, timeout=PATIENCE)
        if calls == self.writer.without_room:
            self.writer.without_room = 0
        if self.writer.failing():
            raise Unavailable("the last commit failed")

    async def prune(self) -> float:
        steps = removal.prune(self.store.database, self.clock(), self.settings.keep_calls)
        while await in_thread(next, steps, True, timeout=MINUTE) is None:
            pass
        return min(PRUNE_EVERY, self.settings.keep_calls)

    async def _evaluate(self) -> float:
        # A turn left out counts as an outage, so that our own failure does not make a route look silent.
        if self.writer.failing(memory=self.settings.evaluate_every):
            return self.settings.evaluate_every
        return await self.evaluator.take_turn()

    def _report_overflow(self, batch: Batch, limit: str, indexes: list[int]) -> None:
        kind, cause = _OVERFLOWS[limit]
        cause = cause.format(settings=self.settings)
        reason = f"{counted(len(indexes), 'call')} counted under the {kind} {OTHER}, because {cause}"
        batch.warnings.append(Note(indexes[0], reason, Code.OVER_LIMIT))
        self.instruments.overflow.labels(limit).inc(len(indexes))
        if limit not in self._overflows_logged:
            self._overflows_logged.add(limit)
            log.warning("new %ss are counted under %s, because %s", kind, OTHER, cause)


async def _repeat(doing: str, work: Callable[[], Awaitable[float]], retry_after: float) -> None:
    """`work` returns how long to wait before it runs again."""
    while True:
        wait = retry_after
        try:
            wait = await work()
        except Unavailable as error:
            log.error("%s failed, and will be tried again: %s", doing, error)
        except Exception:
            log.exception("%s failed, and will be tried again", doing)
        await asyncio.sleep(wait)
