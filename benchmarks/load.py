"""A load generator that is light enough to share two cores with what it measures."""

import asyncio
import re
import time
from collections import Counter
from dataclasses import dataclass, field

import uvloop


@dataclass
class Run:
    seconds: float = 0
    statuses: Counter = field(default_factory=Counter)
    latencies: list = field(default_factory=list)

    def extend(self, later):
        self.seconds += later.seconds
        self.statuses += later.statuses
        self.latencies += later.latencies

    @property
    def p99(self):
        return sorted(self.latencies)[int(len(self.latencies) * 0.99)]


async def _post_until(deadline, port, head, next_body, run):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        while time.perf_counter() < deadline:
            body = next_body()
            sent = time.perf_counter()
            writer.write(head % len(body) + body)
            reply = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", reply)
            await reader.readexactly(int(length[1]) if length else 0)
            run.latencies.append(time.perf_counter() - sent)
            run.statuses[int(reply[9:12])] += 1
    except (ConnectionError, asyncio.IncompleteReadError):
        run.statuses["dropped"] += 1
        if time.perf_counter() < deadline:
            await _post_until(deadline, port, head, next_body, run)
    finally:
        writer.close()


def post(port, next_body, connections, seconds, **options):
    return post_to_each([port] * connections, next_body, seconds, **options)


def post_to_each(ports, next_body, seconds, path="/v1/usage", headers="Content-Type: application/json"):
    """There is one connection for each port in the list. Each posts again as soon as it is answered."""
    run = Run()

    def head(port):
        return f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{headers}\r\nContent-Length: %d\r\n\r\n".encode()

    async def drive():
        started = time.perf_counter()
        await asyncio.gather(*(_post_until(started + seconds, port, head(port), next_body, run) for port in ports))
        run.seconds = time.perf_counter() - started

    uvloop.run(drive())
    return run
