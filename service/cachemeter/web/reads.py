"""Runs the API's reads off the event loop, and stops those that nobody waits for any longer."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import Response

from cachemeter.runtime.service import Service
from cachemeter.store import Snapshot, Unavailable
from cachemeter.web.replies import json_reply

READ_TIME = 8  # seconds
LIGHT_READERS = 3
HEAVY_READERS = 1  # more would share one interpreter, and only multiply the memory

T = TypeVar("T")


class Reads:
    """A `heavy` read may take seconds and much memory. Those queue by themselves, so they never hold up the others."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._light = ThreadPoolExecutor(LIGHT_READERS, "light-read")
        self._heavy = ThreadPoolExecutor(HEAVY_READERS, "heavy-read")

    async def run(self, ask: Callable[[Snapshot], T], heavy: bool = False) -> T:
        deadline = time.monotonic() + READ_TIME

        def read() -> T:
            with self._service.store.snapshot(self._service.clock(), deadline) as snapshot:
                return ask(snapshot)

        pool = self._heavy if heavy else self._light
        try:
            return await asyncio.wait_for(asyncio.wrap_future(pool.submit(read)), READ_TIME)
        except TimeoutError:
            raise Unavailable("the database does not answer, or too much is being read at once") from None

    async def answer(self, ask: Callable[[Snapshot], object], heavy: bool = False) -> Response:
        return await self.run(lambda snapshot: json_reply(ask(snapshot)), heavy)
