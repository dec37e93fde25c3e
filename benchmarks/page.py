"""How long the status page takes to show its figures, in Chromium with an empty cache.

    python -m benchmarks.page

Each route has a call every 4 hours for a week, and one in ten loses money and is alerting. The route whose page
is opened has 5,000 calls, and its time includes the diagnosis.
"""

import statistics
import tempfile
import time
from pathlib import Path

from cachemeter.times import WEEK
from tests.harness import traffic
from tests.page.programs import chromium
from tests.programs import Server, until

ROUTES = (10, 2000)
CALLS_A_ROUTE = 42
CALLS_OF_THE_OPENED = 5000
ROUNDS = 9
PAGES = {"overview": ("/", ".routes tbody tr"), "route page": ("/?route=route-0", ".findings p")}

# Notes the time, since navigation began, of the frame after the one in which the element first appears.
WATCH = """
window.shown = new Promise((resolve) => {
  const look = () => requestAnimationFrame(document.querySelector(%r) ? () => resolve(performance.now()) : look);
  look();
});
"""


def fill(server, routes):
    now = time.time()
    for first in range(0, routes, 200):
        records = []
        for n in range(first, min(first + 200, routes)):
            calls = CALLS_A_ROUTE if n else CALLS_OF_THE_OPENED
            records += traffic(f"route-{n}", 0.9 if n % 10 else 0.1, calls, now - WEEK + 600, now)
        server.http.post("/v1/usage", json=records).raise_for_status()
    until(lambda: len(server.http.get("/v1/alerts").json()["alerts"]) >= routes // 10, seconds=120)


def load_time(browser, url, selector):
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(WATCH % selector)
        page.goto(url)
        return page.evaluate("() => window.shown")


def main():
    print(f"{'routes':>6}  {'page':<10}  {'median':>9}  {'slowest':>9}")
    with chromium() as browser:
        for routes in ROUTES:
            with tempfile.TemporaryDirectory() as folder:
                server = Server(Path(folder)).start()
                try:
                    fill(server, routes)
                    for name, (path, selector) in PAGES.items():
                        times = [load_time(browser, server.url + path, selector) for _ in range(ROUNDS)]
                        print(f"{routes:>6,}  {name:<10}  {statistics.median(times):>6.0f} ms  {max(times):>6.0f} ms")
                finally:
                    server.stop()


if __name__ == "__main__":
    main()
