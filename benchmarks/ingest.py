"""Rates of ingest beside the yardsticks. Each function yields rows of (measure, ours, against, ratio, target).

Run by itself, it prints the range of the main ratios over five runs, against release 0.1.0 too.
"""

import argparse
import time
from dataclasses import dataclass

import httpx2

from benchmarks import bodies, load, services
from tests.programs import PostgreSQL, until

OTLP = {"path": "/v1/traces", "headers": "Content-Type: application/x-protobuf\r\nx-mlflow-experiment-id: 0"}


@dataclass
class Result:
    rate: float
    p99: float
    megabytes: float
    stored: int


def measure(service, next_body, size, connections, seconds, **options):
    """Calls stored a second. Fails unless every call that was acknowledged is in the database."""
    before = service.stored()
    run = load.post(service.port, next_body, connections, seconds, **options)
    stored = service.stored() - before
    assert stored == run.statuses[200] * size, f"{stored} calls stored after {run.statuses}"
    return Result(stored / run.seconds, run.p99, service.peak_megabytes(), stored)


def versus(measure_name, ours, theirs, target, who="textbook"):
    return measure_name, f"{ours:,.0f}/s", f"{theirs:,.0f}/s {who}", f"{ours / theirs:.2f}", target


def _both(size, connections, seconds, new_database=lambda: None):
    for start in (services.cachemeter, services.textbook):
        with start(new_database()) as service:
            yield measure(service, bodies.records(bodies.plain, size), size, connections, seconds)


def sqlite(seconds):
    ours, theirs = _both(1, 64, seconds)
    yield versus("single calls, 64 connections, SQLite", ours.rate, theirs.rate, "10 or more")
    p99s = f"{ours.p99 * 1e3:.0f} ms", f"{theirs.p99 * 1e3:.0f} ms textbook"
    yield "their 99th percentile", *p99s, f"{ours.p99 / theirs.p99:.2f}", "under 0.2"
    ours, theirs = _both(500, 4, seconds)
    yield versus("batches of 500, SQLite", ours.rate, theirs.rate, "5 or more")
    yield "peak memory under them", f"{ours.megabytes:.0f} MB", f"{theirs.megabytes:.0f} MB textbook", "", "150 MB"
    ours, theirs = _both(1, 1, seconds)
    yield versus("one call at a time, SQLite", ours.rate, theirs.rate, "1 or more")


def postgresql(seconds):
    server = PostgreSQL()
    try:
        for name, size, connections, target in (
            ("single calls, 64 connections", 1, 64, 5),
            ("batches of 500", 500, 4, 3),
            ("one call at a time", 1, 1, 1),
        ):
            ours, theirs = _both(size, connections, seconds, server.new_database)
            yield versus(f"{name}, PostgreSQL", ours.rate, theirs.rate, f"{target} or more")
    finally:
        server.remove()


def shapes(seconds):
    for name, next_body, options, disk in (
        ("plain records", bodies.records(bodies.plain, 500), {}, "120 B"),
        ("whole OpenAI replies", bodies.records(bodies.openai_reply, 500), {}, ""),
        ("LiteLLM entries (8 MB a batch)", bodies.records(bodies.litellm_entry, 500), {}, ""),
        ("calls with a 64-block prefix", bodies.records(bodies.long_prefix, 500), {}, "1,000 B"),
        ("OTLP spans", bodies.spans(500), OTLP, ""),
    ):
        with services.cachemeter() as service:
            result = measure(service, next_body, 500, 4, seconds, **options)
            yield f"batches of 500 {name}", f"{result.rate:,.0f}/s, {result.megabytes:.0f} MB", "", "", ""
            if disk:
                yield "their disk a call", f"{service.bytes_on_disk() / result.stored:.0f} B", "", "", disk


def _store_spans(service, next_body, requests):
    """Spans a second. Phoenix answers before it stores, so this waits for the rows."""
    headers = dict(line.split(": ") for line in OTLP["headers"].splitlines())
    expected, started = service.stored() + 500 * requests, time.perf_counter()
    for _ in range(requests):
        url = f"http://127.0.0.1:{service.port}{OTLP['path']}"
        httpx2.post(url, content=next_body(), headers=headers, timeout=300).raise_for_status()
    until(lambda: service.stored() == expected, seconds=300)
    return 500 * requests / (time.perf_counter() - started)


def peers(seconds):
    with services.cachemeter() as service:
        ours = measure(service, bodies.spans(500), 500, 4, seconds, **OTLP).rate
    for name in services.PEERS:
        with services.peer(name) as service:
            next_body = bodies.spans(500)
            _store_spans(service, next_body, requests=1)  # warms it up
            rate = _store_spans(service, next_body, requests=10)
        yield versus("OTLP, 500 spans a request", ours, rate, "25 or more", who=name)


def ranges(runs, seconds):
    """Each ratio is taken within one run, and the order of the services changes from run to run."""
    starters = [services.cachemeter, services.textbook, services.first_release]
    server = PostgreSQL()
    try:
        for name, size, connections, new_database in (
            ("single calls, 64 connections, SQLite", 1, 64, lambda: None),
            ("batches of 500, SQLite", 500, 4, lambda: None),
            ("one call at a time, PostgreSQL", 1, 1, server.new_database),
        ):
            rates = {start: [] for start in starters}
            for run in range(runs):
                for start in starters[run % 3 :] + starters[: run % 3]:
                    with start(new_database()) as service:
                        next_body = bodies.records(bodies.plain, size)
                        rates[start].append(measure(service, next_body, size, connections, seconds).rate)
            ours, *others = rates.values()
            ratios = ([mine / theirs for mine, theirs in zip(ours, other, strict=True)] for other in others)
            yield name, f"{min(ours):,.0f} to {max(ours):,.0f}", *(f"{min(r):.2f} to {max(r):.2f}" for r in ratios)
    finally:
        server.remove()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ingest", description=ranges.__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=7, help="of each run of load")
    arguments = parser.parse_args()
    print("| Measure | Calls a second | Times the textbook service | Times 0.1.0 |\n| --- | --: | --: | --: |")
    for row in ranges(arguments.runs, arguments.seconds):
        print(f"| {' | '.join(row)} |", flush=True)
