import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import call, samples, traffic
from tests.programs import UNPRIVILEGED, find, free_port, running, until
from tests.receiver import HANG
from tests.survival.senders import query


@pytest.fixture(params=["direct", "pgbouncer"])
def shared_url(request, postgresql):
    url = postgresql.new_database()
    if request.param == "direct":
        yield url
        return
    port, config = free_port(), postgresql.folder / "pgbouncer.ini"
    config.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgresql.port} user=postgres\n[pgbouncer]\npool_mode = transaction\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nauth_type = any\nunix_socket_dir =\ndefault_pool_size = 4\n"
    )
    with running(find("pgbouncer"), config, stderr=-1, **UNPRIVILEGED) as bouncer:
        assert any(b"process up" in line for line in bouncer.stderr)
        yield url.replace(f":{postgresql.port}/", f":{port}/")


def losing(route):
    return traffic(route, 0.1, 100, time.time() - 7200, time.time() - 3600)


def test_three_replicas_act_as_one_and_carry_on_for_each_other(serve, shared_url, receiver):
    def config(number):
        return f'evaluate_every = "300ms"\n[[notify]]\nkind = "webhook"\nurl = "{receiver.url}/{number}"'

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

    until(lambda: receiver.taken)
    scrapes = [samples(replica.http.get("/metrics").text) for replica in replicas]
    for gauge in ("cachemeter_window_requests", "cachemeter_net_saving_usd", "cachemeter_alert_firing"):
        assert scrapes[0][gauge] == scrapes[1][gauge] == scrapes[2][gauge]

    receiver.answers = [HANG]
    replicas[0].http.post("/v1/usage", json=losing("b"))
    until(lambda: len(receiver.attempts) == 2)
    replicas.pop(int(receiver.attempts[1].path[1:])).kill()  # in mid-delivery
    until(lambda: len(receiver.taken) == 2)

    until(lambda: query(shared_url, "SELECT count(*) FROM deliveries WHERE state = 'pending'") == [(0,)])
    replicas.pop().kill()
    replicas[0].http.post("/v1/usage", json=losing("c"))
    until(lambda: len(receiver.taken) == 3)
    assert [post.json["commonLabels"]["route"] for post in receiver.taken] == ["a", "b", "c"]
    assert "ERROR" not in replicas[0].log
