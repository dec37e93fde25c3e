"""Routes that share cache entries, through the service."""

import pytest
from pytest import approx

from tests.diagnosis.faults import CLAUDE, App, prose, request
from tests.diagnosis.priced import START
from tests.diagnosis.provider import billed, dollars
from tests.harness import NOW


def pair(document, writer_marks=True):
    """One route classifies each document, and another summarises it ten seconds later."""
    return billed(
        (
            NOW - START - 3000 + 60 * n + delay,
            request(CLAUDE, document(n), [route], mark_system=marks),
            {"route": route},
        )
        for n in range(30)
        for route, delay, marks in (("classify", 0, writer_marks), ("summarise", 10, True))
    )


def of_many_sizes(n):
    return prose(f"document {n}", 100)


def of_one_size(n):
    return f"Document {n + 10}\n{prose('form', 100)}"


def diagnosis(app, route):
    return app.get("/v1/diagnosis", params={"route": route, "window": "1h"}).json()


@pytest.mark.parametrize(
    ("document", "dropped"), [(of_many_sizes, None), (of_one_size, None), (of_many_sizes, "request")]
)
def test_a_write_that_another_route_reads_is_not_wasted(app, document, dropped):
    records = pair(document)
    app.ingest([{key: value for key, value in record.items() if key != dropped} for record in records])
    writer = diagnosis(app, "classify")
    assert (writer["shared_with"], diagnosis(app, "summarise")["shared_with"]) == (["summarise"], ["classify"])
    (off,) = (change for change in writer["what_if"] if change["change"] == "off")
    assert off["gain_usd"] == approx(dollars(records) - dollars(pair(document, writer_marks=False)), rel=0.01)
    assert "Turn caching off" not in writer["summary"]


def test_one_size_in_common_proves_nothing_without_fingerprints(app):
    app.ingest([{key: value for key, value in record.items() if key != "request"} for record in pair(of_one_size)])
    assert diagnosis(app, "classify")["shared_with"] == []


def test_routes_that_each_write_the_same_head_do_not_share_it(app):
    for route, traffic in (("questions", App().clock(fixed=True)), ("chat", App().healthy_chat())):
        app.ingest(billed((NOW - START - 3000 + at, sent, {"route": route}) for at, sent in traffic))
    assert diagnosis(app, "questions")["shared_with"] == diagnosis(app, "chat")["shared_with"] == []


def test_long_fingerprints_leave_room_for_fewer_calls(app, monkeypatch):
    monkeypatch.setattr("cachemeter.reports.diagnosis.MAX_CALLS", 50)
    app.ingest(billed((NOW - START - 3000 + at, sent, {"route": "r"}) for at, sent in App().clock(fixed=False)))
    found = diagnosis(app, "r")
    assert (found["truncated"], found["window_requests"]) == (True, 40)
    assert 10 < found["requests"] < 25
