"""Whatever happens to the database: a clear 503, no false page, and it recovers by itself."""

import os
import resource
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.harness import call, samples, traffic
from tests.programs import PostgreSQL, until
from tests.survival.senders import query

linux_only = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")


@pytest.fixture(scope="module")
def own_postgresql():
    server = PostgreSQL()
    yield server
    server.remove()


@contextmanager
def stopped(server, postgresql):
    postgresql.stop()
    try:
        yield
    finally:
        postgresql.start()


@contextmanager
def hung(server, postgresql):
    backends = [
        pid for (pid,) in query(postgresql.url(), "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
    ]
    pids = [int((postgresql.folder / "data" / "postmaster.pid").read_text().split()[0]), *backends]

    def tell(what):
        for pid in pids:
            if Path(f"/proc/{pid}").exists():
                os.kill(pid, what)

    tell(signal.SIGSTOP)
    try:
        yield
    finally:
        tell(signal.SIGCONT)


@contextmanager
def locked(server, _):
    with closing(sqlite3.connect(server.folder / "cachemeter.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def full(server, _):
    """No file of the service can grow, as on a full disk."""
    _, hard = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, hard))
    try:
        yield
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (hard, hard))


@linux_only
@pytest.mark.parametrize("outage", [stopped, hung, locked, full])
def test_an_outage(serve, receiver, request, outage):
    postgresql = request.getfixturevalue("own_postgresql") if outage in (stopped, hung) else None
    config = f'evaluate_every = "200ms"\n[[notify]]\nkind = "webhook"\nurl = "{receiver.url}"'
    server = serve(config, database_url=postgresql and postgresql.new_database())
    server.http.post("/v1/usage", json=traffic("r", 0.1, 100, time.time() - 7200, time.time() - 3600))
    until(lambda: query(server.database_url, "SELECT state FROM deliveries") == [("delivered",)])

    with outage(server, postgresql), ThreadPoolExecutor() as pool:
        ready, scrape = (pool.submit(server.http.get, path, timeout=10) for path in ("/readyz", "/metrics"))
        refused = server.http.post("/v1/usage", json=call("late", read=1), timeout=10)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert ready.result().status_code == 503
        assert samples(scrape.result().text)["cachemeter_database_up"][()] == 0
        assert server.http.get("/healthz").is_success

    until(lambda: server.http.post("/v1/usage", json=call("late", read=1)).is_success)
    until(lambda: server.http.get("/readyz").is_success)
    recovered = time.time()
    evaluated = "cachemeter_last_evaluation_timestamp_seconds"
    until(lambda: samples(server.http.get("/metrics").text)[evaluated][()] > recovered)
    assert server.routes()["late"]["requests"] == 1  # what was refused was not stored
    assert [alert["state"] for alert in server.http.get("/v1/alerts").json()["alerts"]] == ["firing"]
    assert len(receiver.attempts) == 1 and "Traceback" not in server.log
