"""How long the status page and the savings take to appear, and what refreshing the savings costs ingest.

    python -m benchmarks.page

Each route has a call every 4 hours for a week, and one in ten loses money and is alerting. The route whose page
is opened has 5,000 calls, and its time includes the diagnosis. Pages load in Chromium with an empty cache.

Ingest is measured in turns: while the service examines the routes for the first time, and while its lease to do so
is withheld.
"""

import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from cachemeter.times import WEEK
from tests.harness import call, traffic
from tests.page.programs import chromium
from tests.programs import Server, until

ROUTES = (10, 2000)
CALLS_A_ROUTE = 42
CALLS_OF_THE_OPENED = 5000
ROUNDS = 3
INGEST_TIME = 2  # seconds in each round
PAGES = {
    "overview": ("/", ".routes tbody tr"),
    "its savings": ("/", ".savings li"),
    "route page": ("/?route=route-0", ".findings p"),
}

# Notes the time, since navigation began, of the frame after the one in which the element first appears.
WATCH = """
window.shown = new Promise((resolve) => {
  const look = () => requestAnimationFrame(document.querySelector(%r) ? () => resolve(performance.now()) : look);
  look();
});
"""


@contextmanager
def fleet(routes):
    with tempfile.TemporaryDirectory() as folder:
        server, now = Server(Path(folder), 'evaluate_every = "5s"').start(), time.time()
        try:
            for first in range(0, routes, 200):
                records = []
                for n in range(first, min(first + 200, routes)):
                    calls = CALLS_A_ROUTE if n else CALLS_OF_THE_OPENED
                    records += traffic(f"route-{n}", 0.9 if n % 10 else 0.1, calls, now - WEEK + 600, now)
                server.http.post("/v1/usage", json=records).raise_for_status()
            until(lambda: len(server.http.get("/v1/alerts").json()["alerts"]) >= routes // 10, seconds=120)
            yield server
        finally:
            server.stop()


def load_time(browser, url, selector):
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(WATCH % selector)
        page.goto(url)
        return page.evaluate("() => window.shown")


def answer_time(server, path):
    started = time.perf_counter()
    server.http.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def show(routes, name, times):
    print(f"{routes:>6,}  {name:<12}  {statistics.median(times):>6.0f} ms  {max(times):>6.0f} ms")


def hold_lease(server, held):
    """As another replica would."""
    with closing(sqlite3.connect(server.folder / "cachemeter.db", timeout=30)) as database, database:
        database.execute("REPLACE INTO turns (name, claimed_at) VALUES ('savings', ?)", [time.time() if held else 0])


def ingest_rate(server, refreshing):
    hold_lease(server, not refreshing)
    if refreshing:  # wait until it is at work again
        pending = server.http.get("/v1/savings").json()["pending"]
        until(lambda: time.sleep(1) or server.http.get("/v1/savings").json()["pending"] < pending)
    batch, sent = [call("route-1", read=50_000)] * 100, 0
    started = time.perf_counter()
    while (spent := time.perf_counter() - started) < INGEST_TIME:
        sent += server.http.post("/v1/usage", json=batch).json()["accepted"]
    return sent / spent


def main():
    print(f"{'routes':>6}  {'answer':<12}  {'median':>9}  {'slowest':>9}")
    with chromium() as browser:
        for routes in ROUTES:
            with fleet(routes) as server:
                if routes == ROUTES[-1]:
                    shares = [ingest_rate(server, True) / ingest_rate(server, False) for _ in range(3)]
                    hold_lease(server, False)
                show(routes, "/v1/savings", [answer_time(server, "/v1/savings") for _ in range(ROUNDS)])
                for name, (path, selector) in PAGES.items():
                    show(routes, name, [load_time(browser, server.url + path, selector) for _ in range(ROUNDS)])
    print(f"While the savings are refreshed, ingest keeps {statistics.median(shares):.0%} of its rate.")


if __name__ == "__main__":
    main()
