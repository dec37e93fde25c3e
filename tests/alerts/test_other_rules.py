import pytest

from cachemeter.times import DAY, HOUR, MINUTE
from tests.harness import NOW, call, traffic

LOSING = traffic("r", 0.13, 100, NOW - DAY, NOW - HOUR)
WAIVED = '[routes.r]\nwaiver = { reason = "first-token time", owner = "legal", until = 2027-01-03 }'


@pytest.fixture
def start_with_webhook(start, receiver):
    return lambda config="": start(f'{config}\n[[notify]]\nkind = "webhook"\nurl = "{receiver.url}"')


def heard(receiver):
    return [(post.json["commonLabels"]["alertname"], post.json["status"]) for post in receiver.taken]


def test_a_route_below_its_target_pages_with_its_labels(start_with_webhook, receiver):
    app = start_with_webhook(
        'labels = { env = "prod" }\n[routes.r]\ntarget_hit_rate = 0.9\nlabels = { team = "legal" }'
    )
    app.ingest(traffic("r", 0.7, 100, NOW - DAY, NOW - HOUR, uncached=0))
    app.tick(2)
    (alert,) = receiver.taken[0].json["alerts"]
    assert alert["labels"].items() >= {"alertname": "CacheBelowTarget", "env": "prod", "team": "legal"}.items()
    # Twenty more hits would each have saved 1.15 times 50,000 tokens.
    assert all(part in alert["annotations"]["summary"] for part in ("70%", "90%", "$3.45 a day"))
    app.ingest([call(read=50_000)] * 200)  # exactly on target
    app.tick()
    assert "recovering" in app.alerts()[0]["summary"]
    app.ingest([call(read=50_000)] * 40)
    app.tick()
    assert heard(receiver) == [("CacheBelowTarget", "firing"), ("CacheBelowTarget", "resolved")]


def test_a_target_of_everything_can_still_be_met(start, clock):
    app = start("[routes.r]\ntarget_hit_rate = 1.0")
    app.ingest(traffic("r", 0.9, 100, NOW - 6 * DAY - HOUR, NOW - 6 * DAY, uncached=0) + [call(read=9)] * 50)
    app.tick(2)
    clock.now += DAY + HOUR
    app.tick()
    assert [alert["state"] for alert in app.alerts()] == ["resolved"]


def test_a_waiver_is_visible_and_silent_until_it_ends(start_with_webhook, receiver, clock):
    app = start_with_webhook(WAIVED)
    app.ingest(LOSING)
    app.tick(3)
    assert (app.alerts()[0]["state"], heard(receiver)) == ("waived", [])
    assert "first-token time" in app.alerts()[0]["summary"] and "cachemeter_alert_firing" not in app.metrics()
    clock.now += 1.5 * DAY
    app.tick()
    assert heard(receiver) == [("CacheBelowBreakEven", "firing")]


def test_a_waiver_closes_the_incident_of_whoever_was_already_paged(start_with_webhook, receiver):
    app = start_with_webhook()
    app.ingest(LOSING)
    app.tick(2)
    start_with_webhook(WAIVED).tick(2)
    assert [status for _, status in heard(receiver)] == ["firing", "resolved"]
    assert "waived" in receiver.taken[-1].json["commonAnnotations"]["summary"]
    app.tick()  # without the waiver again
    assert len({post.headers["webhook-id"] for post in receiver.taken}) == 3


def test_after_a_rebaseline_the_rules_see_only_newer_calls(start_with_webhook, receiver, clock):
    app = start_with_webhook('[alerts]\nwarm_up = "0s"')
    app.ingest(LOSING + [call(write=50_000)] * 40)
    app.tick(2)
    app.post("/v1/rebaseline", params={"route": "r", "reason": "moved the timestamp"})
    app.tick(2)
    assert [status for _, status in heard(receiver)] == ["firing", "resolved"]
    assert app.routes()["r"]["verdict"] == "losing"
    assert app.get("/v1/route?route=r").json()["rebaselines"][0]["reason"] == "moved the timestamp"

    app.ingest([call(write=50_000)] * 30)  # in the same five minutes
    app.tick(2)
    assert "over 30 calls" in app.alerts()[0]["summary"]


def test_silence_goes_by_arrival_and_leaves_out_our_own_downtime(start_with_webhook, receiver, clock):
    app = start_with_webhook('evaluate_every = "1m"\n[routes.r]\nmax_silence = "10m"')
    app.ingest(call(read=1, at=NOW - DAY))
    app.tick(6)
    clock.now += 3 * HOUR
    app.tick(4)
    assert heard(receiver) == []
    app.tick(2)
    clock.now += HOUR
    app.tick()
    assert (heard(receiver), app.alerts()[0]["severity"]) == ([("RouteSilent", "firing")], "critical")
    app.ingest(call(read=1))
    app.tick()
    assert heard(receiver)[1:] == [("RouteSilent", "resolved")]


def test_a_route_that_never_sends_is_silent_too(start):
    app = start('[routes.r]\nmax_silence = "1m"')
    app.tick(4)
    assert "no usage at all" in app.alerts()[0]["summary"]


def test_a_regression_names_its_release_and_cause_in_the_service_too(start_with_webhook, receiver, clock):
    def prefix(changing):
        return [{"name": "system[0]", "hash": changing, "bytes": 99}, {"name": "system[1]", "hash": "d", "bytes": 2e5}]

    app = start_with_webhook()
    app.ingest(traffic("r", 0.92, 2157, NOW - 6 * HOUR, NOW - 30, release="v1", prefix=prefix("same")))
    while not receiver.taken and clock.now < NOW + 10 * MINUTE:
        times = [clock.now - 20, clock.now - 10, clock.now]
        app.ingest([call("r", 300, 50_000, 0, at, release="v2", prefix=prefix(str(at))) for at in times])
        app.tick()
    assert heard(receiver) == [("CacheRegression", "firing")]
    assert all(part in app.alerts()[0]["summary"] for part in ("release v2", "system[0]", "to 0%"))
    # Six calls a minute now write 50,000 tokens, of which 92% used to be read.
    assert float(receiver.taken[0].json["commonAnnotations"]["cost_per_day"][1:].replace(",", "")) == pytest.approx(
        6 * 1440 * 50_000 * 0.92 * 1.15 * 3e-6, rel=0.1
    )

    app.ingest([call("r", 300, 0, 50_000)] * 12)
    app.tick()
    assert app.alerts()[0]["state"] == "firing" and "is recovering" in app.alerts()[0]["summary"]
