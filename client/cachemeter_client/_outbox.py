"""A bounded queue of records, and the thread that sends them in order."""

import multiprocessing.util
import os
import random
import sys
import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from functools import cache
from itertools import accumulate

from cachemeter_client._log import Drops, log
from cachemeter_client._service import Service, Unavailable

BATCH_BYTES = 512 * 2**10  # under the 1 MB that proxies commonly allow a body
# The next three are in characters.
LARGE_PROMPT = 64 * 2**10  # a smaller one is fingerprinted in well under a millisecond
MAX_POSTPONED = 64 * 2**20
RECORD_SIZE = 4 * 2**10  # about what a postponed record holds beside its prompt
FIRST_BACKOFF = 0.25
MAX_BACKOFF = 30.0


class Outbox:
    def __init__(self, service: Service, drops: Drops, max_bytes: int, send_every: float, exit_timeout: float) -> None:
        self._service = service
        self._drops = drops
        self._max_bytes = max_bytes
        self._send_every = send_every
        self.exit_timeout = exit_timeout
        self.reset()
        _outboxes.add(self)

    def reset(self) -> None:
        """Start empty, as a forked child must: the parent sends its own records, and may hold the lock."""
        self._drops.reset()
        self._lock = threading.RLock()  # reentrant: the garbage collector can end a stream at any point
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[bytes] = deque()  # a record stays here until the service has answered for it
        self._waiting_bytes = 0
        self._settled = 0  # how many records have ever left the queue
        self._postponed: list[Callable[[], None]] = []
        self._postponed_size = 0
        self._making_postponed = threading.RLock()
        self._send_now = False
        self._retiring = False
        self._sender: threading.Thread | None = None

    def put(self, record: bytes) -> None:
        with self._lock:
            if self._waiting_bytes + len(record) <= self._max_bytes:
                self._start_sender()
                self._waiting.append(record)
                self._waiting_bytes += len(record)
                if self._waiting_bytes - len(record) < BATCH_BYTES <= self._waiting_bytes:
                    self._wake_sender()
                return
        self._drops.add("the queue is full")

    def postpone(self, put_record: Callable[[], None], prompt_size: int) -> bool:
        """Leave a record with a large prompt for the sender to make. Small ones queue behind it, to keep the order.

        False if the caller must make it now: it is small and none waits, or too much waits already.
        """
        size = prompt_size + RECORD_SIZE
        with self._lock:
            if not (prompt_size >= LARGE_PROMPT or self._postponed_size) or self._postponed_size + size > MAX_POSTPONED:
                return False
            self._start_sender()
            _keep_freed_memory()
            self._postponed.append(put_record)
            self._postponed_size += size
            if self._postponed_size > MAX_POSTPONED / 2:
                self._wake_sender()
            return True

    def flush(self, timeout: float) -> bool:
        self._make_postponed()
        with self._lock:
            goal = self._settled + len(self._waiting)
            if self._waiting:
                self._wake_sender()
            return self._changed.wait_for(lambda: self._settled >= goal, timeout)

    def close(self, timeout: float) -> None:
        self.flush(timeout)
        with self._lock:
            unsent = self._settle(self._settled + len(self._waiting))
            self.retire()
        if unsent:
            self._drops.add("the service had not taken them when the meter closed", unsent)

    def retire(self) -> None:
        """Let the thread end once nothing waits."""
        with self._lock:
            self._retiring = True
            self._wake_sender()

    def _make_postponed(self) -> None:
        """Make the postponed records, and wait for those that another thread is making."""
        with self._making_postponed:
            with self._lock:
                postponed, size = self._postponed, self._postponed_size
                self._postponed = []
            for put_record in postponed:
                put_record()
            with self._lock:
                self._postponed_size -= size

    def _start_sender(self) -> None:
        if self._sender is None:
            _close_at_worker_exit(os.getpid())
            sender = threading.Thread(target=self._send_until_retired, name="cachemeter", daemon=True)
            sender.start()
            self._sender = sender

    def _wake_sender(self) -> None:
        self._send_now = True
        self._changed.notify_all()

    def _send_until_retired(self) -> None:
        pause, backoff = self._send_every, FIRST_BACKOFF
        while True:
            with self._lock:
                self._changed.wait_for(lambda: self._send_now, pause)
                self._send_now = False
                if self._retiring and not self._waiting and not self._postponed:
                    self._sender, self._retiring = None, False
                    return
            self._make_postponed()
            try:
                self._send_waiting()
            except Unavailable as outage:
                if backoff == FIRST_BACKOFF:
                    log.warning("cachemeter is unavailable (%s); calls wait in the queue", outage)
                pause = min(max(outage.retry_after, backoff * random.uniform(0.5, 1)), MAX_BACKOFF)
                backoff = min(backoff * 2, MAX_BACKOFF)
            else:
                pause, backoff = self._send_every, FIRST_BACKOFF

    def _send_waiting(self) -> None:
        """Send what waits now. What arrives meanwhile gathers for the next round."""
        with self._lock:
            first, records = self._settled, list(self._waiting)
        while records:
            fitting = bisect_right(list(accumulate(map(len, records))), BATCH_BYTES) or 1
            batch, records = records[:fitting], records[fitting:]
            for reason in self._service.post(batch):
                self._drops.add(reason)
            first += len(batch)
            with self._lock:
                self._settle(first)
                if self._settled > first:  # closed meanwhile
                    return

    def _settle(self, goal: int) -> int:
        """Take records off the queue until `goal` have left it, and return how many that took."""
        count = max(goal - self._settled, 0)
        for _ in range(count):
            size = len(self._waiting.popleft())
            self._waiting_bytes -= size
        self._settled += count
        self._changed.notify_all()
        return count


@cache
def _keep_freed_memory() -> None:
    """Makes glibc keep freed memory, by allocating and freeing one large block whose pages are never touched.

    It keeps up to twice the largest block ever freed (mallopt(3)). Otherwise, while held prompts fill the heap's gaps,
    it would fetch the SDK's buffers from the system and return them on each call, at 2 ms a MB.
    """
    bytes(8 * 2**20)


def _reset_all() -> None:
    for outbox in _outboxes:
        outbox.reset()


def _close_all() -> None:
    for outbox in list(_outboxes):
        outbox.close(outbox.exit_timeout)


@cache
def _close_at_worker_exit(pid: int) -> None:
    """A multiprocessing worker skips `atexit`, but runs the finalizers that it registered itself."""
    multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


_outboxes: weakref.WeakSet[Outbox] = weakref.WeakSet()
# Not `atexit`: finalizers run newest first, so the streams still open are recorded before this one flushes.
weakref.finalize(_outboxes, _close_all)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_all)
