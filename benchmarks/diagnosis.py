"""The largest diagnoses, `check`, and `explain` beside promptcachelint.

Install promptcachelint in an environment of its own, and name its program in PROMPTCACHELINT or put it on the PATH.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from cachemeter.config import Settings
from cachemeter.diagnosis import MAX_CALLS
from cachemeter.reports.diagnosis import diagnosis
from cachemeter.store import Store
from cachemeter.usage.records import read_records
from tests.diagnosis.faults import FAULTS, App
from tests.diagnosis.provider import billed

CACHEMETER = [sys.executable, "-m", "cachemeter"]
# Each shape has more calls than one diagnosis takes: blocks in the longest prompt, whether a clock breaks it, calls.
SHAPES = {
    "sessions and times only": (0, False, MAX_CALLS + 100),
    "10 blocks, a clock in front": (10, True, 10_500),
    "up to 500 blocks, healthy": (500, False, 5500),
    "up to 500 blocks, a clock in front": (500, True, 5500),
}


def conversations(longest: int, clock: bool, calls: int, end: float) -> Iterator[dict]:
    """Turns 5 seconds apart, but for a pause after every 50th, so that lifetimes are replayed too."""
    at, turns = end - calls * 14, (longest or 100) // 2
    for number in range(calls):
        session, turn = divmod(number, turns)
        paused = number % 50 == 0
        at += 400 if paused else 5
        texts = [number if clock else 0, 1, *range(1000 * session + 2**20, 1000 * session + 2**20 + 2 * turn + 1)]
        blocks = [
            {"name": f"messages[{place - 2}].content[0]", "kind": "user", "hash": f"{text:06x}00", "bytes": 800}
            for place, text in enumerate(texts)
        ]
        blocks[0] |= {"name": "system[0]", "kind": "system", "bytes": 40, "hash": f"{texts[0] + 2 * clock:06x}00"}
        blocks[1] |= {"name": "system[1]", "kind": "system", "bytes": 32_000, "marker": 0}
        blocks[-1]["marker"] = 0
        cached = 8210 + 400 * turn
        read = 0 if clock or paused else cached - 400 if turn else 8010
        yield {
            "model": "claude-sonnet-4-6",
            "timestamp": at,
            "session": str(session),
            "prefix": {"key": "00000000", "blocks": blocks} if longest else None,
            "usage": {"input_tokens": 3, "cache_creation_input_tokens": cached - read, "cache_read_input_tokens": read},
        }


def fill(url: str, shape: str, now: float) -> None:
    with closing(Store(Settings(database_url=url))) as store:
        store.ledger.append([read_records(conversations(*SHAPES[shape], now), "route", now).calls], now)


def diagnose(url: str, now: float) -> tuple[int, float, float]:
    """The calls examined, the seconds, and the megabytes that the process grew by."""

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    with closing(Store(Settings(database_url=url))) as store, store.snapshot(now) as snapshot:
        diagnosis(snapshot, "route", 0, now, limit=10)
        before, start = peak(), time.perf_counter()
        examined = diagnosis(snapshot, "route", 0, now).requests
        return examined, time.perf_counter() - start, peak() - before


def largest(folder: Path) -> None:
    print("The largest diagnosis")
    now = time.time()
    for number, shape in enumerate(SHAPES):
        url = f"sqlite:///{folder}/{number}.db"
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh_process:
            fresh_process.submit(fill, url, shape, now).result()
            calls, seconds, megabytes = fresh_process.submit(diagnose, url, now).result()
        print(f"  {shape:<36} {calls:>6,} calls  {seconds:5.2f} s  {megabytes:4.0f} MB")


def timed(*command: object) -> float:
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert result.returncode in (0, 1) and result.stdout, result.stderr
    return time.perf_counter() - start


def write_lines(path: Path, values: list) -> Path:
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def check(folder: Path) -> None:
    print("check, on a 25 kB prompt with a clock in it")
    for count in (2, 200, 2000):
        path = write_lines(folder / "check.jsonl", [request for _, request in App(calls=count).clock(fixed=False)])
        print(f"  {count:>5,} requests  {timed(*CACHEMETER, 'check', path):5.2f} s")


def as_promptcachelint_records_it(record: dict) -> dict:
    usage = record["usage"]
    return {
        "provider": "anthropic",
        "body": record["request"],
        "at": record["timestamp"],
        "model": record["model"],
        "session_id": record["session"],
        "session_explicit": True,
        "usage": {
            "input_tokens": usage["input_tokens"],
            "cache_read": usage["cache_read_input_tokens"],
            "cache_write": usage["cache_creation_input_tokens"],
        },
    }


def against_promptcachelint(folder: Path) -> None:
    print("explain, on a file of whole requests")
    rival = os.environ.get("PROMPTCACHELINT") or shutil.which("promptcachelint")
    records = []
    for number, fault in enumerate(fault for fault in FAULTS if App().model in fault.models):
        traffic = [(at + 7200 * number, request) for at, request in fault.traffic(App(calls=80, seed=number))]
        records += [record | {"route": "route", "session": fault.name} for record in billed(traffic)]
    ours = write_lines(folder / "ours.jsonl", records)
    seconds = timed(*CACHEMETER, "explain", "route", ours, "--json")
    print(f"  cachemeter       {len(records):,} requests, {ours.stat().st_size / 1e6:.0f} MB  {seconds:5.2f} s")
    if not rival:
        print("  promptcachelint is not installed")
        return
    theirs = list(map(as_promptcachelint_records_it, records))
    slower = timed(rival, "report", write_lines(folder / "theirs.jsonl", theirs), "--json")
    print(f"  promptcachelint  {slower:5.2f} s, which is {slower / seconds:.1f} times as long")


def main() -> None:
    with TemporaryDirectory() as folder:
        for part in (largest, check, against_promptcachelint):
            if part.__name__ in sys.argv or not sys.argv[1:]:
                part(Path(folder))


if __name__ == "__main__":
    main()
