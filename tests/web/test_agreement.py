"""Figures that are shown together agree: totals and rows, teams and routes, steps and windows, releases and alerts."""

import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from cachemeter.times import DAY, HOUR, MINUTE, format_time
from tests.harness import NOW, call, traffic
from tests.programs import cachemeter

TEAMS = """
[routes."doc-*"]
labels = { team = "search", tier = "gold" }
[routes.chat]
labels = { team = "support", requests = "many" }
aliases = ["old-chat"]
"""
ONE_HOUR_LINE = 1 / 1.9

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def teams(start):
    app = start(TEAMS)
    for route, hit_rate in {"doc-a": 0.1, "doc-b": 0.9, "chat": 0, "old-chat": 0, "stray": 0.5}.items():
        app.ingest(traffic(route, hit_rate, 40, NOW - DAY, NOW - HOUR))
    app.ingest(call("fresh", write=1_500_000))
    return app


def details(app, route="r", **query):
    return app.get("/v1/route", params={"route": route, **query}).json()


@pytest.mark.parametrize(
    ("began", "ended"),
    [(90, 0), (240, 0), (90, 30), (240, 30), (900, 180)],
    ids=["open, in one bucket", "open, in two", "over, in one", "over, in two", "over, with a whole one between"],
)
def test_a_routes_page_on_the_stretch_of_a_fault_holds_none_of_the_healthy_calls_around_it(app, began, ended):
    start, end, calls = NOW - began, NOW - ended, (began - ended) // 3
    app.ingest(traffic("r", 1, 400, start - 1200, start) + traffic("r", 0, calls, start, end))
    app.ingest(traffic("r", 1, ended // 3, end, NOW))
    stretch = {"from": start, "to": end} if ended else {"from": start}
    shown = details(app, **stretch)
    diagnosis = app.get("/v1/diagnosis", params={"route": "r", **stretch}).json()
    assert (shown["figures"]["requests"], shown["figures"]["prefix_hit_rate"]) == (calls, 0)
    assert shown["models"][0]["requests"] == sum(step["requests"] for step in shown["steps"]) == calls
    assert shown["steps"][0]["start"] == format_time(start)
    assert diagnosis["requests"] == diagnosis["window_requests"] == calls


def test_the_total_adds_up_the_rows_whatever_their_verdict(teams):
    answer = teams.get("/v1/routes").json()
    nets, total = {row["route"]: row["net_saving_usd"] for row in answer["routes"]}, answer["total"]
    assert list(nets)[:3] == ["chat", "fresh", "doc-a"]  # the second is too early, and sorts by its loss
    assert total["lost_usd"] == approx(-nets["chat"] - nets["fresh"] - nets["doc-a"])
    assert total["saved_usd"] - total["lost_usd"] == approx(total["net_saving_usd"]) == approx(sum(nets.values()))
    assert [total[field] for field in ("routes", "routes_losing", "routes_saving", "requests")] == [5, 3, 2, 201]
    for by in ("model", "team"):
        assert teams.get("/v1/routes", params={"by": by}).json()["total"] == total


def test_routes_add_up_by_any_label(teams):
    routes = teams.routes()
    rows = {row["team"]: row for row in teams.get("/v1/routes?by=team").json()["routes"]}
    assert {team: (row["routes"], row["verdict"]) for team, row in rows.items()} == {
        "support": (["chat"], "losing"),
        "search": (["doc-a", "doc-b"], "paying"),
        None: (["fresh", "stray"], "paying"),
    }
    assert rows["search"]["net_saving_usd"] == approx(sum(routes[r]["net_saving_usd"] for r in ("doc-a", "doc-b")))
    assert rows["search"]["prefix_hit_rate"] == 0.5
    assert teams.metrics()["cachemeter_route_info"]["doc-a", "search", "gold"] == 1


@on_sqlite
def test_labels_choose_routes(teams):
    assert set(teams.routes(label=["team=search", "tier=gold"])) == {"doc-a", "doc-b"}
    assert set(teams.routes(label="team=")) == {"fresh", "stray"}
    assert teams.get("/v1/routes?label=team=support").json()["total"]["requests"] == 80
    assert teams.get("/v1/fleet").json()["labels"]["team"] == ["search", "support"]


@on_sqlite
@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("routes?by=SECRET", "labels are requests, team, tier"),
        ("routes?by=requests", "name of a figure"),
        ("routes?label=SECRET", "NAME=VALUE"),
        ("savings?label=SECRET=1", "labels are requests, team, tier"),
        ("savings?label=team=SECRET", "values of team are search, support"),
        ("routes?label=team=search&label=team=support", "twice"),
    ],
)
def test_a_mistyped_label_is_not_an_empty_answer(start, query, cause):
    reply = start(TEAMS).get(f"/v1/{query}")
    assert reply.status_code == 422 and cause in reply.json()["detail"] and "SECRET" not in reply.text


@on_sqlite
def test_a_link_to_an_old_name_opens_the_route(teams):
    assert details(teams, "old-chat") == details(teams, "chat")
    assert teams.routes(route="old-chat")["chat"]["requests"] == 80


def test_the_steps_hold_exactly_the_windows_calls(app):
    app.ingest(traffic("r", 0.5, 3000, NOW - 12 * DAY, NOW, tokens=100))
    minutes = st.integers(1, 12 * 24 * 60)

    @settings(max_examples=25)
    @given(minutes, minutes, st.sampled_from(["", "1h", "7h", "1d", "7d"]), st.sampled_from(["", "r"]))
    def check(one, other, step, route):
        query = {"from": NOW - max(one, other) * MINUTE - 1, "to": NOW - min(one, other) * MINUTE, "route": route}
        steps = app.get("/v1/history", params=query | {"step": step}).json()["steps"]
        assert (
            sum(step["requests"] for step in steps) == app.get("/v1/routes", params=query).json()["total"]["requests"]
        )
        assert [step["start"] for step in steps[1:]] == [step["end"] for step in steps[:-1]]
        if len(steps) > 1:
            last_alone = app.get("/v1/routes", params=query | {"from": steps[-1]["start"]}).json()["total"]
            assert steps[-1]["requests"] == last_alone["requests"]

    check()


@on_sqlite
@pytest.mark.parametrize(("step", "first_end"), [("1h", "2026-12-31T13:00:00Z"), ("2d", "2027-01-02T00:00:00Z")])
def test_steps_end_on_round_times(app, step, first_end):
    first = app.get("/v1/history", params={"from": NOW - 2 * DAY + 10 * MINUTE, "step": step}).json()["steps"][0]
    assert (first["start"], first["end"]) == ("2026-12-31T12:10:00Z", first_end)


@on_sqlite
def test_a_window_with_no_write_keeps_the_routes_own_break_even(app):
    app.ingest([call(write=9000, at=NOW - 3 * DAY, cache_ttl="1h"), *[call(read=9000, release="2")] * 3])
    app.ingest(call("short", write=9000, at=NOW - 3 * DAY))
    app.ingest(call("short", read=9000))
    shown = details(app, window="1h")
    rows = [shown["figures"], *shown["models"], shown["steps"][-1], shown["releases"][0]["figures"]]
    lines = [row["break_even_hit_rate"] for row in [*rows, app.routes(window="1h")["r"]]]
    assert [*lines, app.metrics()["cachemeter_break_even_hit_ratio"]["r", "1h"]] == approx([ONE_HOUR_LINE] * 6)
    assert app.routes(window="1h")["short"]["break_even_hit_rate"] == approx(0.25 / 1.15)


@on_sqlite
def test_a_route_its_model_and_its_release_have_one_verdict(app):
    def verdicts():
        shown = details(app, window="1h")
        return {shown["figures"]["verdict"], shown["models"][0]["verdict"], shown["releases"][0]["figures"]["verdict"]}

    app.ingest(call(write=50_000, release="2", cache_ttl="1h"))
    assert verdicts() == {"too_early"}
    app.ingest(traffic("r", 1, 600, NOW - DAY, NOW - 2 * HOUR, release="1", cache_ttl="1h"))
    app.ingest(traffic("r", 0, 200, NOW - 40 * MINUTE, NOW, release="2", cache_ttl="1h"))
    assert verdicts() == {"too_early"}  # each write may still be read
    app.tick(2)
    assert [alert["alertname"] for alert in app.alerts()] == ["CacheRegression"]
    assert verdicts() == {"losing"}
    app.ingest(call(write=50_000, release="3", cache_ttl="1h"))  # perhaps the fix
    assert details(app)["releases"][0]["figures"]["verdict"] == "too_early"


def test_releases_are_compared_over_their_whole_life(app):
    app.ingest(traffic("r", 0.9, 40, NOW - 30 * DAY, NOW - 29 * DAY, uncached=0, release="0"))
    app.ingest(traffic("r", 0, 100, NOW - 20 * DAY, NOW - 10 * DAY, uncached=0, release="1"))
    app.ingest(traffic("r", 1, 400, NOW - 10 * DAY, NOW, uncached=0, release="2"))
    fix, fault = details(app, window="1h")["releases"]
    assert (fix["release"], fix["first_seen"], fix["figures"]["requests"]) == ("2", format_time(NOW - 10 * DAY), 400)
    assert (fix["previous"], fix["saved_usd"]) == ("1", approx(400 * 50_000 * (1.25 - 0.1) * 3e-6))
    assert (fault["figures"]["verdict"], fault["figures"]["requests"]) == ("losing", 100)
    assert (fault["previous"], fault["saved_usd"]) == ("0", approx(-100 * 50_000 * 0.9 * 1.15 * 3e-6))
    assert app.get("/v1/diagnosis?route=r&window=1h").json()["releases"] == [fix, fault]

    app.ingest(call(write=50_000, release="3"))
    assert details(app)["releases"][0]["saved_usd"] is None  # one call proves nothing


@on_sqlite
@pytest.mark.parametrize(
    "before", [call(uncached=900, writes_hidden=True), call(), call(read=900)], ids=["hidden writes", "empty", "sound"]
)
def test_a_release_is_compared_only_with_one_whose_cost_is_known(app, before):
    app.ingest([before | {"release": "1", "timestamp": NOW - HOUR}] * 40)
    app.ingest([call(read=900, release="2")] * 40)
    saved = details(app)["releases"][0]["saved_usd"]
    assert saved == (0 if before["usage"]["cache_read_input_tokens"] else None)


@on_sqlite
def test_the_last_call_is_by_its_own_clock(app):
    app.ingest(call(read=1, at=NOW - DAY))
    assert (details(app)["last_call"], details(app)["last_seen"]) == (format_time(NOW - DAY), format_time(NOW))


def test_the_command_gives_the_apis_rows_and_total(serve, tmp_path):
    now = time.time()
    records = [
        r
        for n, route in enumerate(("doc-a", "doc-b", "chat"))
        for r in traffic(route, n / 3, 40, now - DAY, now - HOUR)
    ]
    (tmp_path / "calls.json").write_text(json.dumps(records))
    server = serve(TEAMS)
    server.http.post("/v1/usage", json=records)
    expected = server.http.get("/v1/routes?by=team").json()
    for source in (["--url", server.url], [tmp_path / "calls.json", "--config", server.config]):
        assert json.loads(cachemeter("report", "--by", "team", "--json", *source).stdout) == expected
