import os
import re
import subprocess
from pathlib import Path

import pytest

from cachemeter.times import DAY, HOUR
from tests.harness import NOW, call, traffic
from tests.programs import find

GOLDEN = Path(__file__).with_name("metrics.txt")


@pytest.fixture
def scrape(start, receiver):
    app = start(f'[[notify]]\nkind = "webhook"\nurl = "{receiver.url}"\n[routes.losing]\nlabels = {{ team = "legal" }}')
    app.ingest(traffic("losing", 0.125, 80, NOW - 2 * DAY, NOW - 2 * HOUR))
    app.ingest([call("unpriced", 10, 20, 10, model=None), call("plain", 10, model="gpt-5.4")])
    app.tick(2)
    return app.get("/metrics").text


def test_the_metrics_are_as_pinned(scrape):
    """After a deliberate change, run this with REWRITE_GOLDEN=1."""
    volatile = re.compile(r"process_|commit_duration_seconds_(bucket|sum)|build_info\{")
    steady = "".join(line for line in scrape.splitlines(keepends=True) if not volatile.search(line))
    if os.environ.get("REWRITE_GOLDEN"):
        GOLDEN.write_text(steady)
    assert steady == GOLDEN.read_text()


def test_promtool_has_nothing_to_say(scrape):
    checked = subprocess.run([find("promtool"), "check", "metrics"], input=scrape, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout, checked.stderr) == (0, "", "")


def test_gauges_outlive_a_restart_and_a_corrected_price_corrects_them(start):
    start().ingest(call(read=10**6, model="in-house"))
    again = start("[models.in-house]\ninput_usd_per_mtok = 10.0").metrics()
    assert again["cachemeter_net_saving_usd"]["r", "7d"] == 9
    assert "cachemeter_requests_total" not in again


def test_routes_come_losing_first_then_by_cost(app):
    app.ingest(
        traffic("loses-little", 0.1, 40, NOW - DAY, NOW - HOUR) + traffic("loses-much", 0, 90, NOW - DAY, NOW - HOUR)
    )
    app.ingest([call("cheap", 10), call("dear", 10**9), call("unpriced", 10**9, model=None)])
    assert list(app.routes()) == ["loses-much", "loses-little", "dear", "cheap", "unpriced"]


def test_history_adds_up_to_its_window_and_shows_the_gaps(app):
    app.ingest([*traffic("r", 0.5, 48, NOW - 2 * DAY, NOW - DAY), call("other", 5)])
    for step, length in (("5m", 865), ("90m", 49), ("1h", 73), ("1d", 4)):
        steps = app.get("/v1/history", params={"route": "r", "window": "3d", "step": step}).json()["steps"]
        assert (len(steps), sum(step["requests"] for step in steps)) == (length, 48)
        assert steps[-1]["token_hit_rate"] is None


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("routes?window=soon", "window must be a duration"),
        ("routes?window=0s", "longer than 0"),
        ("routes?from=2027-01-02&to=2027-01-01", "before"),
        ("routes?from=01/02/2027", "from must be a time"),
        ("routes?from=2027-01-01&window=1d", "not both"),
        ("routes?by=SECRET", "by"),
        ("routes?route=%00", "route must be printable"),
        ("history?step=1m", "multiple of 5m"),
        ("history?window=900d&step=1h", "steps"),
        ("history?step=9999999d", "at most 366d"),
        ("diagnosis", "route"),
    ],
)
def test_a_bad_query_names_its_cause(app, query, cause):
    reply = app.get(f"/v1/{query}")
    assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
    assert cause in reply.json()["detail"] and "SECRET" not in reply.text


def test_any_window_is_answered(app):
    app.ingest(call(read=1))
    for path in ("routes", "history", "diagnosis"):
        for window in ("1s", "400d", "999999999w"):
            assert app.get(f"/v1/{path}", params={"route": "r", "window": window}).status_code == 200


def test_history_stops_at_to_and_lets_live_writes_wait(app):
    app.ingest([call(write=9)] * 40 + [call(write=9, at=NOW - 2 * DAY)] * 40)
    steps = app.get("/v1/history?from=2026-12-29&to=2027-01-01&step=7d").json()["steps"]
    assert [(step["requests"], step["end"]) for step in steps] == [(40, "2027-01-01T00:00:00Z")]
    steps = app.get("/v1/history?window=3d&step=1h").json()["steps"]
    assert [step["verdict"] for step in steps if step["requests"]] == ["losing", "too_early"]


def test_a_diagnosis_covers_the_calls_of_the_windows_figures(app):
    app.ingest(traffic("r", 0.5, 200, NOW - 2 * HOUR, NOW))
    causes = app.get("/v1/diagnosis?route=r&window=1h").json()["causes"]
    assert sum(cause["missed_tokens"] for cause in causes) == app.routes(window="1h")["r"]["cache_creation_tokens"]


def test_a_long_history_in_long_steps_is_answered(app):
    app.ingest(call(read=1))
    steps = app.get("/v1/history?route=r&from=2001-01-01&step=2501h").json()["steps"]
    assert sum(step["requests"] for step in steps) == 1


def test_the_openapi_document_resolves_and_its_examples_work(app):
    reply = app.get("/openapi.json")
    assert set(re.findall(r'schemas/(\w+)"', reply.text)) <= set(reply.json()["components"]["schemas"])
    examples = reply.json()["paths"]["/v1/usage"]["post"]["requestBody"]["content"]["application/json"]["examples"]
    assert app.ingest([example["value"] for example in examples.values()])["accepted"] == 2
