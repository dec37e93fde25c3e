"""The service, on a throwaway database, with simulated traffic behind it and more to come."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from cachemeter.config import Settings
from cachemeter.runtime.service import Service
from cachemeter.simulation import showcase
from cachemeter.store import Unavailable
from cachemeter.times import DAY, HOUR, MINUTE, Clock, parse_time
from cachemeter.usage.call import Batch
from cachemeter.usage.records import read_records

SEND_EVERY = 1  # second
# How long ago the rules run as the week loads, so that each alert dates from when it would have fired.
EVALUATIONS = (6 * DAY, 6 * DAY - MINUTE, *range(HOUR, 45 * MINUTE, -MINUTE), 0)


def demo_settings(folder: Path, port: int, now: float) -> Settings:
    """Never from the environment or a file, which may name a real database or channel."""
    return Settings.model_validate(
        {
            "port": port,
            "database_url": f"sqlite:///{folder / 'demo.db'}",
            "evaluate_every": "5s",
            "routes": showcase.route_settings(now),
        }
    )


class Demo(Service):
    def __init__(self, settings: Settings, clock: Clock = time.time) -> None:
        self._started = clock()
        self._replaying: float | None = None
        self._traffic = showcase.traffic(self._started)
        self._next = next(self._traffic)
        super().__init__(settings, lambda: self._replaying or clock())

    async def replay_week(self) -> int:
        """Call this before it runs. Returns the number of calls stored."""
        stored = 0
        for ago in EVALUATIONS:
            self._replaying = self._started - ago
            stored += self.store.ledger.append([self._due().calls], self.clock())[0].accepted
            await self.evaluator.evaluate()
        self._replaying = None
        return stored

    @asynccontextmanager
    async def running(self, background_work: bool = True) -> AsyncIterator[None]:
        async with super().running(background_work):
            sending = asyncio.create_task(self._keep_sending())
            try:
                yield
            finally:
                sending.cancel()

    async def _keep_sending(self) -> None:
        while True:
            with suppress(Unavailable):  # the writer logs why
                await self.accept(self._due())
            await asyncio.sleep(SEND_EVERY)

    def _due(self) -> Batch:
        now, records = self.clock(), []
        while parse_time(self._next["timestamp"]) <= now:
            records.append(self._next)
            self._next = next(self._traffic)
        return read_records(records, None, now)
