"""Runs the API's reads, off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from fastapi import Response

from cachemeter.runtime.service import Service
from cachemeter.store import Snapshot, Unavailable
from cachemeter.store.database import READERS
from cachemeter.web.replies import json_reply

READ_TIME = 8  # seconds


class Reads:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._readers = ThreadPoolExecutor(READERS // 2, "api")  # the other connections stay free for alerting

    async def answer(self, ask: Callable[[Snapshot], object]) -> Response:
        def read() -> Response:
            with self._service.store.snapshot(self._service.clock()) as snapshot:
                return json_reply(ask(snapshot))

        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._readers.submit(read)), READ_TIME)
        except TimeoutError:
            raise Unavailable("the database does not answer, or too much is being read at once") from None
