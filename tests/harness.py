"""The whole service in the test's process, with nothing happening until the test says so."""

from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from cachemeter.runtime.service import Service
from cachemeter.times import parse_time
from cachemeter.web.app import create_app

NOW = parse_time("2027-01-02T12:02:00Z")
MODEL = "claude-sonnet-4-6"  # $3 a million


class Clock:
    def __init__(self):
        self.now = NOW

    def __call__(self):
        return self.now


def call(route="r", uncached=0, write=0, read=0, at=None, model=MODEL, **fields):
    usage = {"input_tokens": uncached, "cache_creation_input_tokens": write, "cache_read_input_tokens": read}
    return {"route": route, "model": model, "usage": usage, **({"timestamp": at} if at else {}), **fields}


def traffic(route, hit_rate, calls, start, end, tokens=50_000, uncached=300, **fields):
    """Evenly spaced calls on one prefix size, with the hits spread evenly among them."""
    hits = [int((n + 1) * hit_rate + 1e-9) > int(n * hit_rate + 1e-9) for n in range(calls)]
    return [
        call(route, uncached, tokens * (not hit), tokens * hit, start + (end - start) * n / calls, **fields)
        for n, hit in enumerate(hits)
    ]


def samples(text):
    """A scrape, as {name: {sorted label values: value}}."""
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            found.setdefault(sample.name, {})[tuple(v for _, v in sorted(sample.labels.items()))] = sample.value
    return found


class App(TestClient):
    def __init__(self, settings, clock):
        self.service, self.clock = Service(settings, clock), clock
        super().__init__(create_app(self.service, background_work=False), base_url="http://localhost")

    def ingest(self, records):
        reply = self.post("/v1/usage", json=records)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def routes(self, **query):
        return {row["route"]: row for row in self.get("/v1/routes", params=query).json()["routes"]}

    def alerts(self):
        return self.get("/v1/alerts").json()["alerts"]

    def metrics(self):
        return samples(self.get("/metrics").text)

    def tick(self, times=1):
        """Let an evaluation interval pass, run the rules, and deliver what is due."""
        for _ in range(times):
            self.clock.now += self.service.settings.evaluate_every
            self.portal.call(self.service.evaluator.evaluate)
            self.deliver()

    def deliver(self):
        for dispatcher in self.service.dispatchers:
            self.portal.call(dispatcher.deliver_due)

    def prune(self):
        self.portal.call(self.service.prune)
