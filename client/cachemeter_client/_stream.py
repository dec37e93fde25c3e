"""Watches an SDK's stream in place, so that the app gets the very object that the SDK made."""

import copy
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any

from cachemeter_client._call import Call


def watch_stream(stream: Any, call: Call) -> None:
    events = stream._iterator
    # Closing through a copy keeps the stream out of a reference cycle, so a dropped one is freed at once.
    close = copy.copy(stream).close

    def close_sync() -> None:
        call.end()
        close()

    async def close_async() -> None:
        call.end()
        await close()

    if isinstance(stream, AsyncIterator):
        vars(stream).update(_iterator=_watched_async(events, call), close=close_async)
    else:
        vars(stream).update(_iterator=_watched(events, call), close=close_sync)
    weakref.finalize(stream, call.end)


def _watched(events: Iterator[Any], call: Call) -> Iterator[Any]:
    try:
        for event in events:
            if call.see_event(event):
                yield event
    finally:
        call.end()


async def _watched_async(events: AsyncIterator[Any], call: Call) -> AsyncIterator[Any]:
    try:
        async for event in events:
            if call.see_event(event):
                yield event
    finally:
        call.end()
