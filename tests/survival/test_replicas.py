import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cachemeter.config import Settings
from tests.harness import NOW, App, call, samples, traffic
from tests.programs import UNPRIVILEGED, find, free_port, running, until
from tests.receiver import HANG
from tests.store.checks import assert_totals_equal_calls, query
from tests.survival.senders import assert_holds_exactly, retrying_senders

FREEZES = int(os.environ.get("FREEZES", 6))


@pytest.fixture(params=["direct", "pgbouncer"])
def shared_url(request, postgresql):
    url = postgresql.new_database()
    if request.param == "direct":
        yield url
        return
    if os.environ.get("TEST_DATABASE_URL"):
        pytest.skip("PgBouncer is put only in front of the tests' own server")
    port, config = free_port(), postgresql.folder / "pgbouncer.ini"
    config.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgresql.port} user=postgres\n[pgbouncer]\npool_mode = transaction\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nauth_type = any\nunix_socket_dir =\ndefault_pool_size = 8\n"
        "log_connections = 0\nlog_disconnections = 0\n"  # its log is a pipe, and it would stop once that is full
    )
    with running(find("pgbouncer"), config, stderr=-1, **UNPRIVILEGED) as bouncer:
        assert any(b"process up" in line for line in bouncer.stderr)
        yield url.replace(f":{postgresql.port}/", f":{port}/")


def losing(route):
    return traffic(route, 0.1, 100, time.time() - 7200, time.time() - 3600)


@pytest.mark.parametrize("shared_url", ["pgbouncer"], indirect=True)  # the stricter of the two
def test_three_replicas_act_as_one_and_carry_on_for_each_other(serve, shared_url, receiver):
    def config(number):
        """A notice's link shows who sent it. The address is the same for all, as a new one is told afresh."""
        channel = f'[[notify]]\nkind = "webhook"\nurl = "{receiver.url}"'
        return f'evaluate_every = "300ms"\npublic_url = "http://replica/{number}"\n{channel}'

    def all_delivered(count):
        """A delivery that is not yet recorded is rightly made again if its replica is killed or starved."""
        return query(shared_url, "SELECT state FROM deliveries") == [("delivered",)] * count

    replicas = [serve(config(n), wait=False, database_url=shared_url) for n in range(3)]
    for replica in replicas:
        replica.wait()
    assert query(shared_url, "SELECT count(*) FROM state") == [(1,)]

    same = [call(f"r{n % 7}", read=n + 1, id=str(n)) for n in range(2000)] + [
        c | {"id": str(n)} for n, c in enumerate(losing("a"))
    ]
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda r: r.http.post("/v1/usage", json=same[:: (-1) ** r.port]).json(), replicas))
    assert sorted(reply["accepted"] for reply in replies) == [0, 0, 2100]

    until(lambda: all_delivered(1))
    scrapes = [samples(replica.http.get("/metrics").text) for replica in replicas]
    for gauge in ("cachemeter_window_requests", "cachemeter_net_saving_usd", "cachemeter_alert_firing"):
        assert scrapes[0][gauge] == scrapes[1][gauge] == scrapes[2][gauge]

    receiver.answers = [HANG]
    replicas[0].http.post("/v1/usage", json=losing("b"))
    until(lambda: len(receiver.attempts) == 2)
    replicas.pop(int(receiver.attempts[1].json["externalURL"].strip("/")[-1])).kill()  # in mid-delivery
    until(lambda: len(receiver.taken) == 2)

    until(lambda: all_delivered(2))
    replicas.pop().kill()
    replicas[0].http.post("/v1/usage", json=losing("c"))
    until(lambda: len(receiver.taken) == 3)
    assert [post.json["commonLabels"]["route"] for post in receiver.taken] == ["a", "b", "c"]
    assert "ERROR" not in replicas[0].log


def test_a_frozen_replica_holds_up_no_other(serve, shared_url):
    frozen, other = (serve('evaluate_every = "100ms"', wait=False, database_url=shared_url) for _ in range(2))
    draw, probes, slowest = random.Random(3), [], 0
    with retrying_senders(frozen.wait().url) as acknowledged:
        other.wait()
        for number in range(FREEZES):
            until(lambda so_far=len(acknowledged): len(acknowledged) > so_far)  # noqa: B008
            time.sleep(draw.uniform(0, 0.1))  # to any moment of a commit
            batch = [call(f"r{n}", read=1, id=str(number)) for n in (*range(5), f"new-{number}")]
            frozen.process.send_signal(signal.SIGSTOP)
            try:
                reply = other.http.post("/v1/usage", json=batch, timeout=2)
                assert reply.is_success and other.http.get("/readyz", timeout=2).is_success
            finally:
                frozen.process.send_signal(signal.SIGCONT)
            probes += batch
            slowest = max(slowest, reply.elapsed.total_seconds())
    print(f"slowest post: {slowest:.2f} s")
    assert_holds_exactly(other, acknowledged + probes)


def test_totals_equal_calls_while_replicas_store_delete_and_prune(postgresql, clock):
    settings = Settings(database_url=postgresql.migrated_database())
    calls = [call(f"r{n % 3}", 1, n % 2, n, NOW - n * 60, id=str(n), release=str(n % 4)) for n in range(300)]

    def meddle(seed):
        draw = random.Random(seed)
        with App(settings, clock) as app:
            for _ in range(12):
                app.ingest(draw.sample(calls, 80))
                app.delete("/v1/calls", params={"route": f"r{draw.randrange(3)}", "from": NOW - draw.randrange(9000)})

    with ThreadPoolExecutor() as pool:
        list(pool.map(meddle, range(4)))
    assert_totals_equal_calls(settings.database_url.get_secret_value())

    with App(settings, clock) as sender, App(settings.model_copy(update={"keep_calls": 3600}), clock) as pruner:
        sender.ingest(calls)
        with ThreadPoolExecutor() as pool:
            posts = pool.map(lambda _: sender.post("/v1/usage", json=calls).json()["accepted"], range(12))
            pruner.prune()
        assert sum(posts) == 0 == sender.post("/v1/usage", json=calls).json()["accepted"]
        assert sum(row["requests"] for row in sender.routes().values()) == len(calls)
