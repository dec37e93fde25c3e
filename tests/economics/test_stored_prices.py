"""Prices are looked up when calls are read, so what is learnt later applies to what was stored before."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from genai_prices.data_snapshot import set_custom_snapshot
from pytest import approx

from cachemeter.times import DAY
from tests.economics.test_prices import DISCOUNT
from tests.harness import NOW, call
from tests.programs import until


def automatic(model, route):
    """A tenth of the prompts' tokens are read."""
    usages = [{"prompt_tokens": 5000, "prompt_tokens_details": {"cached_tokens": 5000 * (n == 0)}} for n in range(10)]
    return [{"route": route, "model": model, "usage": usage} for usage in usages]


def test_a_discount_leaves_earlier_days_as_they_were(start):
    app = start(DISCOUNT)
    app.ingest([call(uncached=100_000, at=NOW - days * DAY) for days in (0, 1, 2, 20)])
    assert app.routes(window="30d")["r"]["input_cost_usd"] == approx(0.24 + 0.24 + 0.3 + 0.3)
    assert app.routes(**{"from": "2026-12-01", "to": "2027-01-01"})["r"]["input_cost_usd"] == approx(0.6)


@pytest.mark.parametrize("model", ["prod-chat-eastus", "qwen3.7-max", "ft:gpt-4.1:acme::a1", "gpt-9-mini", None])
def test_an_unlisted_model_that_never_writes_has_an_automatic_cache(app, model):
    app.ingest([*automatic("gpt-4o", "listed"), *automatic(model, "unlisted"), call("other", write=9, model=None)])
    assert [row["prefix_hit_rate"] for row in map(app.routes().get, ("listed", "unlisted"))] == approx([0.1, 0.1])


def test_one_write_shows_that_an_unlisted_model_caches_only_what_is_marked(app):
    app.ingest([call(write=4000, model="in-house", at=NOW - 3 * DAY), call(uncached=9000, read=4000, model="in-house")])
    assert app.routes(window="1h")["r"]["prefix_hit_rate"] == 1


def test_a_model_that_is_named_later_is_priced_at_its_own_tier(start):
    start().ingest([call(uncached=size, model="prod-chat") for size in (100_000, 300_000)])
    app = start('[models.prod-chat]\nsame_as = "gpt-5.4"')
    assert app.routes()["r"]["input_cost_usd"] == approx(0.1 * 2.5 + 0.3 * 5)


@pytest.fixture
def price_list():
    """A list in which a new model has come out, with a long-context tier and then a price cut."""
    tiered = {"base": 10, "tiers": [{"start": 100_000, "price": 20}]}
    prices = [
        {"prices": {"input_mtok": tiered}},
        {"constraint": {"start_date": "2027-01-01"}, "prices": {"input_mtok": 2}},
    ]
    model = {"id": "brand-new", "match": {"equals": "brand-new"}, "prices": prices}
    maker = {"id": "maker", "name": "Maker", "api_pattern": "none", "model_match": {"starts_with": "brand"}}
    body = json.dumps([maker | {"models": [model]}]).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
    set_custom_snapshot(None)


def test_a_refreshed_catalogue_prices_the_calls_that_it_lacked(start, price_list):
    app = start()
    app.ingest([call(uncached=150_000, model="brand-new", at=at) for at in (NOW - 5 * DAY, NOW)])
    assert app.routes()["r"]["input_cost_usd"] is None

    start(f'refresh_prices_every = "24h"\nprices_url = "{price_list}"')
    until(lambda: app.routes()["r"]["input_cost_usd"])
    assert app.routes()["r"]["input_cost_usd"] == approx(0.15 * 20 + 0.15 * 2)


def test_a_loss_needs_exactly_min_requests_calls(app):
    app.ingest([call(f"r{calls}", write=9000, at=NOW - DAY) for calls in (29, 30) for _ in range(calls)])
    assert {name: row["verdict"] for name, row in app.routes().items()} == {"r29": "too_early", "r30": "losing"}
