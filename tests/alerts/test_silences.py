import pytest

from cachemeter.times import DAY, HOUR, WEEK
from tests.harness import NOW, call, traffic
from tests.programs import cachemeter

LOSING = traffic("r", 0.13, 100, NOW - DAY, NOW - HOUR)

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def config(receiver):
    return f'[[notify]]\nkind = "webhook"\nurl = "{receiver.url}"\n'


@pytest.fixture
def app(start, config):
    app = start(config)
    app.ingest(LOSING)
    return app


def silence(app, length="8h", reason="fix in review", route="r"):
    return app.post("/v1/silence", params={"route": route, "for": length, "reason": reason})


def heard(receiver):
    return [(post.json["status"], post.json["commonLabels"]["severity"]) for post in receiver.taken]


def test_a_silenced_alert_is_shown_and_is_sent_when_the_silence_ends(app, receiver, clock):
    assert silence(app).json()["ends_at"] == "2027-01-02T20:02:00Z"
    app.tick(3)
    (alert,) = app.alerts()
    assert (alert["state"], heard(receiver)) == ("silenced", [])
    assert "fix in review" in alert["summary"] and "cachemeter_alert_firing" not in app.metrics()
    assert [row["route"] for row in app.get("/v1/silences").json()["silences"]] == ["r"]
    clock.now += 8 * HOUR
    app.tick(2)
    assert (app.alerts()[0]["state"], heard(receiver)) == ("firing", [("firing", "warning")])
    assert "silenced" not in app.alerts()[0]["summary"] and app.get("/v1/silences").json() == {"silences": []}


@sqlite_only
@pytest.mark.parametrize(("more_calls", "severity"), [(1, "warning"), (400, "critical")])
def test_a_silence_announces_no_recovery_and_holds_back_a_rise_until_it_ends(app, receiver, more_calls, severity):
    app.tick(2)
    silence(app)
    assert app.alerts()[0]["state"] == "silenced"
    app.ingest(traffic("r", 0.1, more_calls, NOW - DAY, NOW - HOUR, 500_000))
    app.tick(3)
    assert heard(receiver) == [("firing", "warning")]
    assert app.delete("/v1/silence?route=r").status_code == 200
    app.tick(2)
    assert heard(receiver)[1:] == [("firing", severity)]


@sqlite_only
@pytest.mark.parametrize("paged_first", [True, False])
def test_only_whoever_was_paged_hears_that_a_silenced_alert_has_resolved(app, receiver, clock, paged_first):
    app.tick(2 * paged_first)
    silence(app, "30d")
    app.tick(2)
    clock.now += WEEK
    app.tick()
    assert [status for status, _ in heard(receiver)] == ["firing", "resolved"] * paged_first


@sqlite_only
def test_a_mistake_is_refused_by_name(app):
    refusals = [silence(app, "soon"), silence(app, "1000d"), silence(app, reason=" "), silence(app, route="typo")]
    assert [(reply.status_code // 100, reply.json()["detail"].split()[0]) for reply in refusals] == [
        (4, "for"),
        (4, "for"),
        (4, "reason"),
        (4, "there"),
    ]
    assert app.delete("/v1/silence?route=r").status_code == 404


def test_an_alias_keeps_its_alert_its_silence_and_its_rebaseline(app, start, config, receiver, clock):
    app.ingest(traffic("fixed", 0, 100, NOW - DAY, NOW - HOUR))
    app.post("/v1/rebaseline", params={"route": "fixed", "reason": "moved the timestamp"})
    app.tick(2)
    silence(app, route="fixed")
    renamed = start(config + '[routes.new]\naliases = ["r"]\n[routes.new-fixed]\naliases = ["fixed"]')
    renamed.tick(3)
    assert [(alert["route"], alert["state"]) for alert in renamed.alerts()] == [("new", "firing")]
    assert [row["route"] for row in renamed.get("/v1/silences").json()["silences"]] == ["new-fixed"]
    renamed.post("/v1/rebaseline", params={"route": "r", "reason": "fixed"})
    renamed.deliver()
    fired, resolved = (post.json["alerts"][0] for post in receiver.taken)
    assert (resolved["status"], resolved["fingerprint"]) == ("resolved", fired["fingerprint"])


@sqlite_only
def test_two_routes_that_become_one_keep_one_alert(app, start, config, receiver):
    app.ingest(traffic("new", 0, 100, NOW - DAY, NOW - HOUR))
    app.tick(2)
    joined = start(config + '[routes.new]\naliases = ["r"]')
    joined.tick(2)
    assert [(alert["route"], alert["state"]) for alert in joined.alerts()] == [("new", "firing"), ("new", "resolved")]
    assert (len(receiver.taken), receiver.taken[-1].json["commonLabels"]["route"]) == (3, "r")


def test_the_command(serve):
    server = serve()
    server.http.post("/v1/usage", json=call(read=1))
    began = cachemeter("silence", "r", "--for", "8h", "--reason", "deploying", "--url", server.url)
    assert began.stdout.startswith("Silenced r until 20")
    assert "--reason" in cachemeter("silence", "r", "--for", "8h", "--url", server.url).stderr
    assert cachemeter("silence", "r", "--end", "--url", server.url).returncode == 0
    assert server.http.get("/v1/silences").json() == {"silences": []}
