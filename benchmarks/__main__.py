"""Runs cachemeter beside its yardsticks and prints the table. Linux only; run it on an idle machine."""

import argparse
import subprocess
import sys

from benchmarks import history, ingest, services

PARTS = {
    part.__name__: part
    for part in (ingest.sqlite, ingest.postgresql, ingest.shapes, history.growth, history.busy, history.commands)
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (the default is all), or peers")
parser.add_argument("--seconds", type=float, default=10, help="of each run of load")
parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
arguments = parser.parse_args()

if not arguments.offline:
    print("| Measure | cachemeter | Against | Ratio |\n| --- | --: | --: | --: |", flush=True)
for name in arguments.parts or PARTS:
    if name == "peers" and not arguments.offline:
        services.install_peers()
        # The peers call home by default, so they run where there is only loopback.
        again = [sys.executable, "-m", "benchmarks", "peers", "--offline", "--seconds", str(arguments.seconds)]
        isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        subprocess.run([*isolated, *again], check=True)
    else:
        for row in (PARTS | {"peers": ingest.peers})[name](arguments.seconds):
            print(f"| {' | '.join(row)} |", flush=True)
