"""Reads large logs with `cachemeter report`, and shows that memory stays flat. Linux only.

Each log is piped in at two sizes, so that it needs no room on disk. `--full` reads a gigabyte of Bedrock logs and a
million rows of a spend log. `--against` names another `cachemeter` command, such as an earlier release's, to compare
the plain formats with.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cachemeter.times import format_time, parse_time

START = parse_time("2026-12-01")
MODEL = "claude-sonnet-4-6"
SYSTEM = "".join(f"Rule {number}: answer from the contract, and quote the clause.\n" for number in range(900))
COMMAND = [sys.executable, "-m", "cachemeter"]

Log = Callable[[int], Iterator[str]]


class Cost(NamedTuple):
    input_mb: float
    cpu_seconds: float
    peak_mb: float


def bedrock_log(rows: int) -> Iterator[str]:
    for number in range(rows):
        body = {
            "system": [{"text": f"Contract {number // 20}.\n{SYSTEM}"}, {"cachePoint": {"type": "default"}}],
            "messages": [{"role": "user", "content": [{"text": f"Question {number}"}]}],
        }
        counts = {"inputTokenCount": 9, "cacheReadInputTokenCount": 12_000, "cacheWriteInputTokenCount": 0}
        entry = {
            "schemaType": "ModelInvocationLog",
            "timestamp": format_time(START + number),
            "requestId": f"request-{number}",
            "modelId": f"us.anthropic.{MODEL}",
            "input": counts | {"inputBodyJson": body},
            "output": {"outputBodyJson": {"stopReason": "end_turn"}},
        }
        yield json.dumps(entry) + "\n"


def spend_log(rows: int) -> Iterator[str]:
    """One array, as the API returns it."""
    usage = {"prompt_tokens": 12_300, "cache_creation_input_tokens": 200, "cache_read_input_tokens": 12_000}
    for number in range(rows):
        row = {
            "request_id": f"request-{number}",
            "call_type": "acompletion",
            "startTime": format_time(START + number),
            "model": MODEL,
            "model_group": f"route-{number % 40}",
            "session_id": f"session-{number // 20}",
            "cache_hit": "False",
            "status": "success",
            "metadata": {"usage_object": usage},
        }
        yield ("," if number else "[") + json.dumps(row)
    yield "]"


def plain_lines(rows: int) -> Iterator[str]:
    usage = {"input_tokens": 100, "cache_creation_input_tokens": 200, "cache_read_input_tokens": 12_000}
    for number in range(rows):
        record = {"route": f"route-{number % 40}", "id": str(number), "timestamp": START + number, "model": MODEL}
        yield json.dumps(record | {"usage": usage}) + "\n"


def plain_csv(rows: int) -> Iterator[str]:
    yield "route,timestamp,model,input_tokens,cache_creation,cache_read\n"
    for number in range(rows):
        yield f"route-{number % 40},{format_time(START + number)},{MODEL},100,200,12000\n"


def measure(command: list[str], log: Log, rows: int) -> Cost:
    process = subprocess.Popen([*command, "report", "--json", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdin and process.stdout
    with process.stdin as pipe:
        size = sum(pipe.write(text.encode()) for text in log(rows))
    counted = sum(row["requests"] for row in json.load(process.stdout)["routes"])
    assert counted == rows, f"{counted} of {rows} calls were counted"
    used = os.wait4(process.pid, 0)[2]
    return Cost(size / 1e6, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.files", description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--against", metavar="COMMAND")
    arguments = parser.parse_args()
    scale = 5 if arguments.full else 1

    print("| Log | Rows | Size | CPU time | Peak memory |\n| --- | --: | --: | --: | --: |")
    for name, log, largest in ("Bedrock, with bodies", bedrock_log, 4000), ("LiteLLM spend log", spend_log, 200_000):
        for rows in largest * scale // 4, largest * scale:
            cost = measure(COMMAND, log, rows)
            print(f"| {name} | {rows:,} | {cost.input_mb:,.0f} MB | {cost.cpu_seconds:.1f} s | {cost.peak_mb:.0f} MB |")

    if arguments.against:
        print("\n| Plain format | Rows | CPU time | Against | Ratio |\n| --- | --: | --: | --: | --: |")
        for name, log in ("JSON Lines", plain_lines), ("CSV", plain_csv):
            rows = 200_000 * scale
            ours, other = (measure(command, log, rows).cpu_seconds for command in (COMMAND, [arguments.against]))
            print(f"| {name} | {rows:,} | {ours:.1f} s | {other:.1f} s | {ours / other:.2f} |")


if __name__ == "__main__":
    main()
