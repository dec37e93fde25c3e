"""A service behind tokens, with a route in every unusual state."""

from cachemeter.times import DAY, HOUR
from tests.harness import call, traffic
from tests.programs import until
from tests.web.faults import handing_over, healthy, timestamped, unmarked

LONG_NAME = "w" * 200
AWKWARD_NAMES = ["<script>alert(1)</script>", "a/b?c=d&e#f 100%+", "\"double\" 'single' \\", "🧾 شكرا", LONG_NAME]
CONFIG = """
token = "full"
read_token = "reader"
evaluate_every = "0.5s"
max_routes = 23

[[notify]]
kind = "webhook"
url = "http://127.0.0.1:{closed_port}/hook-secret"

[routes.leaky]
target_hit_rate = 0.05
labels = {{ team = "<i>search</i>" }}
waiver = {{ reason = "<b>latency</b>", owner = "search", until = 2020-01-01 }}

[routes."doc-*"]
labels = {{ team = "docs" }}

[routes.excused]
waiver = {{ reason = "latency", owner = "voice", until = 2100-01-01 }}
"""


def calls(now):
    def losing(route, tokens):
        return traffic(route, 0.1, 60, now - 4 * HOUR, now - 2 * HOUR, tokens)

    return [
        *(call(name, read=5000) for name in AWKWARD_NAMES[:-1]),
        *losing(LONG_NAME, 40_000),
        *losing("leaky", 50_000),
        *losing("excused", 10_000),
        *losing("hushed", 10_000),
        *losing("forgiven", 10_000),
        call("new", write=5000, release="1.0"),
        call("plain", uncached=5000),
        call("tiny", write=10),
        call("in-house", read=5000, model="<i>ours</i>"),
        call("mixed", read=250_000, at=now - 2 * HOUR),
        *traffic("mixed", 0, 40, now - 3 * HOUR, now - 2 * HOUR, model="ours"),
        call("hourly", write=5000, at=now - 3 * HOUR, cache_ttl="1h", release="1.0"),
        call("hourly", read=5000, release="1.0"),
        *(call("gappy", read=5000, at=now - hours * HOUR) for hours in (50, 49, 20, 19)),
        call("old", read=5000, at=now - 10 * DAY),
        *unmarked("doc-unmarked", now, lines=800),
        *timestamped("doc-clock", now, calls=25),
        *timestamped("doc-fixed", now - HOUR, calls=40, release="1"),
        *healthy("doc-fixed", now, release="2"),
        *handing_over("indexer", "answerer", now),
        *[call("unseen", read=50_000, writes_hidden=True)] * 2,
        *[call("unseen", 50_000, writes_hidden=True)] * 18,
        call("one more", read=5000),
        call("another", read=5000),
        call("one too many", read=5000),
    ]


def fill(http, now):
    def states():
        return {alert["route"]: alert["state"] for alert in http.get("/v1/alerts").json()["alerts"]}

    http.headers["Authorization"] = "Bearer full"
    http.post("/v1/usage", json=calls(now)).raise_for_status()
    until(lambda: "forgiven" in states())
    http.post("/v1/rebaseline?route=forgiven&reason=Fixed").raise_for_status()
    http.post("/v1/silence?route=hushed&for=8h&reason=Migrating").raise_for_status()
    until(lambda: states().items() >= {"forgiven": "resolved", "hushed": "silenced", "excused": "waived"}.items())
    until(lambda: any(row["route"] == "leaky" for row in http.get("/v1/deliveries").json()["deliveries"]))
    until(lambda: not http.get("/v1/savings").json()["pending"], seconds=60)
