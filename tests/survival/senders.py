"""Load for the survival tests, and checks of what the database holds afterwards."""

import json
import random
import threading
import time
from contextlib import contextmanager

import httpx2

from tests.harness import call
from tests.store.checks import assert_totals_equal_calls, query


@contextmanager
def retrying_senders(url, count=4):
    """Post until the block ends, each batch until it is acknowledged. Yields the acknowledged calls."""
    stop, acknowledged = threading.Event(), []

    def send(seed):
        draw = random.Random(seed)
        with httpx2.Client(base_url=url) as client:
            while not stop.is_set():
                size = draw.choice([1, 200])
                batch = [
                    call(f"r{n % 5}", 1, 0, draw.randrange(10**6), id=draw.randbytes(9).hex()) for n in range(size)
                ]
                body = json.dumps(batch)
                for _ in range(600):
                    try:
                        if client.post("/v1/usage", content=body).status_code == 200:
                            acknowledged.extend(batch)
                            break
                    except httpx2.TransportError:
                        pass
                    time.sleep(0.1)

    threads = [threading.Thread(target=send, args=[seed], daemon=True) for seed in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield acknowledged
    finally:
        stop.set()
    for thread in threads:
        thread.join()


def assert_holds_exactly(server, calls):
    expected = len(calls), sum(call["usage"]["cache_read_input_tokens"] for call in calls)
    assert query(server.database_url, "SELECT count(*), sum(read) FROM calls") == [expected]
    assert_totals_equal_calls(server)
    gauges = [line for line in server.http.get("/metrics").text.splitlines() if "window_requests{" in line]
    assert sum(float(line.split()[-1]) for line in gauges if '"1h"' in line) == len(calls)
