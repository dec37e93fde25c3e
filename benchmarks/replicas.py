"""Eight replicas against one, posting one call at a time to one route, with PostgreSQL 10 ms away."""

import argparse
import asyncio
import multiprocessing
import socket
from contextlib import ExitStack, contextmanager
from functools import partial

import uvloop

from benchmarks import bodies, load, services
from benchmarks.ingest import versus
from tests.programs import own_postgresql
from tests.store.checks import query

ROUND_TRIP = 0.010  # seconds
REPLICAS = 8


async def _forward(reader, writer):
    later = partial(asyncio.get_running_loop().call_later, ROUND_TRIP / 2)
    in_flight = []  # timers that are due at once may fire in any order, so each takes the oldest piece
    while piece := await reader.read(2**16):
        in_flight.append(piece)
        later(lambda: writer.write(in_flight.pop(0)))
    await asyncio.sleep(ROUND_TRIP)
    writer.close()


def _relay(listener, port):
    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_forward(from_client, to_server), _forward(from_server, to_client), return_exceptions=True)

    async def serve():
        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    uvloop.run(serve())


@contextmanager
def far_away(port):
    """Another port, which leads to this one with a delay."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = multiprocessing.get_context("fork").Process(target=_relay, args=(listener, port))
        relay.start()
        try:
            yield listener.getsockname()[1]
        finally:
            relay.kill()


def replicas(seconds):
    """Fails unless the calls and the totals hold exactly what was acknowledged."""
    with ExitStack() as stack:
        server = own_postgresql()
        stack.callback(server.remove)
        url = server.new_database()
        far_url = url.replace(f":{server.port}/", f":{stack.enter_context(far_away(server.port))}/")
        ports = [stack.enter_context(services.cachemeter(far_url, 'salt = "shared"')).port for _ in range(REPLICAS)]
        next_body = bodies.records(partial(bodies.plain, routes=1), 1)
        warm_up = load.post_to_each(ports, next_body, 1)
        one, all_of_them = (load.post_to_each(chosen, next_body, seconds) for chosen in (ports[:1], ports))

        runs = warm_up, one, all_of_them
        assert all(set(run.statuses) == {200} for run in runs), [run.statuses for run in runs]
        counts = query(url, "SELECT count(*) FROM calls")
        counts += query(url, "SELECT sum(hits + partials + misses + plain) FROM totals GROUP BY grain")
        assert set(counts) == {(sum(run.statuses[200] for run in runs),)}, counts
        rates = (run.statuses[200] / run.seconds for run in (all_of_them, one))
        yield versus(f"{REPLICAS} replicas on one route, PostgreSQL 10 ms away", *rates, who="for one")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replicas", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each run of load")
    for row in replicas(parser.parse_args().seconds):
        print(f"| {' | '.join(row)} |")
