"""The store blocks, so the event loop reaches it through threads, and gives up on one that hangs."""

from collections.abc import Callable
from typing import TypeVar

import anyio.to_thread

from cachemeter.store.errors import Unavailable

T = TypeVar("T")


async def in_thread(work: Callable[..., T], *arguments: object, timeout: float | None = 8) -> T:
    with anyio.move_on_after(timeout):
        return await anyio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True)
    raise Unavailable("the database does not answer")
