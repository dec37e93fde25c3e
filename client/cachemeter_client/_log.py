"""Says what went wrong, without flooding the app's log or quoting the app's data."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("cachemeter_client")

QUIET_SECONDS = 60
MAX_REASONS = 100


class Drops:
    """Counts the calls that are lost, and logs each reason at most once a minute."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.count = 0
        self._quiet_until: dict[str, float] = {}
        self._lock = threading.RLock()  # reentrant: the garbage collector can end a stream at any point

    def add(self, reason: str, calls: int = 1) -> None:
        with self._lock:
            self.count += calls
        if self._is_due(reason):
            log.warning("cachemeter dropped %d call(s), %d in all: %s", calls, self.count, reason)

    def warn(self, message: str) -> None:
        """Log something that cost no call."""
        if self._is_due(message):
            log.warning("%s", message)

    @contextmanager
    def on_error(self) -> Iterator[None]:
        """An error inside the block costs the call, and does not reach the app."""
        try:
            yield
        except Exception as error:  # the type alone, as the message could quote a prompt
            self.add(f"reading the call failed with {type(error).__name__}")

    def _is_due(self, reason: str) -> bool:
        now = time.monotonic()
        with self._lock:
            if reason not in self._quiet_until and len(self._quiet_until) >= MAX_REASONS:
                reason = "other reasons"
            if now < self._quiet_until.get(reason, now):
                return False
            self._quiet_until[reason] = now + QUIET_SECONDS
            return True
