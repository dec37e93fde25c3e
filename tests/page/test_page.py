"""The status page in a real browser. Any script error or breach of its security policy fails the test."""

import re
import subprocess
import time
from urllib.parse import quote, urlsplit

import httpx2
import pytest
from playwright.sync_api import expect

from cachemeter.times import DAY, HOUR
from cachemeter.words import dollars, percent
from tests.harness import call, traffic
from tests.page.programs import chromium, demo
from tests.programs import Server, find, free_port, until

AWKWARD_NAMES = ["<script>alert(1)</script>", "a/b?c=d&e#f 100%+", "\"double\" 'single' \\", "🧾 شكرا", "w" * 200]
ODD_CONFIG = """
token = "full"
read_token = "reader"
evaluate_every = "0.2s"
max_routes = 11

[[notify]]
kind = "webhook"
url = "http://127.0.0.1:{closed_port}/hook-secret"

[routes.leaky]
waiver = {{ reason = "<b>latency</b>", owner = "search", until = 2020-01-01 }}
"""

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def showcase(tmp_path_factory):
    port = free_port()
    with demo(tmp_path_factory.mktemp("demo"), port):
        until(lambda: httpx2.get(f"http://127.0.0.1:{port}/healthz", timeout=60))
        yield f"http://127.0.0.1:{port}"


def odd_calls(now):
    return [
        *(call(name, read=5000) for name in AWKWARD_NAMES),
        *traffic("leaky", 0.1, 60, now - 3 * HOUR, now - HOUR),
        call("new", write=5000),
        call("plain", uncached=5000),
        call("in-house", read=5000, model="<i>ours</i>"),
        *(call("gappy", read=5000, at=now - hours * HOUR) for hours in (50, 49, 20, 19)),
        call("old", read=5000, at=now - 10 * DAY),
        call("one more", read=5000),
        call("one too many", read=5000),
    ]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A service behind tokens, with every unusual state."""
    server = Server(tmp_path_factory.mktemp("odd"), ODD_CONFIG.format(closed_port=free_port())).start()
    try:
        server.http.headers["Authorization"] = "Bearer full"
        server.http.post("/v1/usage", json=odd_calls(time.time())).raise_for_status()
        until(lambda: server.http.get("/v1/deliveries").json()["deliveries"])
        yield server.url
    finally:
        server.kill()
        server.http.close()


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_context(http_credentials={"username": "", "password": "reader"}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        yield page
    assert not faults


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def names(page):
    return page.locator(".routes td.route a")


def test_the_overview_shows_the_services_figures_in_its_order(page, showcase):
    page.goto(showcase)
    rows = httpx2.get(f"{showcase}/v1/routes").json()["routes"]
    expect(names(page)).to_have_text([row["route"] for row in rows])
    waived = next(row for row in rows if row["route"] == "voice-agent")
    line = page.get_by_role("row").filter(has_text="voice-agent")
    for text in ("Losing", f"vs {percent(waived['break_even_hit_rate'])}", "Waived"):
        expect(line).to_contain_text(text)
    expect(card(page, "Alerts").get_by_role("listitem")).to_have_count(4)


def test_numbers_read_as_they_do_in_alerts(page, odd):
    page.goto(f"{odd}/?route=leaky")
    (row,) = httpx2.get(f"{odd}/v1/routes?route=leaky", auth=("", "reader")).json()["routes"]
    net = dollars(row["net_saving_usd"]).replace("-", "\N{MINUS SIGN}")
    expected = [net, percent(row["prefix_hit_rate"]), dollars(row["input_cost_usd"]), "60"]
    expect(page.locator(".tile .value")).to_have_text(expected)


def test_the_keyboard_sorts_and_filters_and_the_address_keeps_both(page, showcase):
    page.goto(showcase)
    page.get_by_role("button", name="Route", exact=True).press("Enter")
    expect(names(page).first).to_have_text("code-review")
    page.keyboard.press("Enter")
    expect(names(page).first).to_have_text("voice-agent")
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Route")

    page.get_by_label("Filter routes").press_sequentially("CO")
    page.reload()
    expect(names(page)).to_have_text(["contract-qa", "code-review"])
    page.get_by_label("Filter routes").fill("nothing")
    expect(page.get_by_role("status")).to_contain_text("No route's name contains")


def test_an_alerts_link_leads_to_the_cause_and_the_fix(page, showcase):
    page.goto(f"{showcase}/?route=policy-assistant")
    expect(card(page, "Alerts")).to_contain_text("Regression")
    expect(card(page, "Why tokens miss").get_by_role("heading", level=3).first).to_have_text("Prefix changedsystem[0]")
    expect(card(page, "What to change").get_by_role("listitem").first).to_contain_text("system[0]")
    expect(card(page, "Releases").locator("tbody tr").first).to_contain_text(re.compile("7.1.0.*Losing"))
    expect(card(page, "Models")).to_contain_text("claude-sonnet-4-6")
    expect(card(page, "Time to first token")).to_contain_text(re.compile("Hits.*ms.*Misses.*ms"))

    page.get_by_role("button", name="1h").click()
    expect(page.locator(".tile .value").first).to_contain_text("\N{MINUS SIGN}$")
    assert page.url.endswith("&window=1h")


def test_a_chart_has_gaps_and_can_be_read_by_key_and_pointer(page, odd):
    page.goto(f"{odd}/?route=gappy")
    chart, caption = page.get_by_role("slider", name="Hit rates"), card(page, "Hit rates").locator("figcaption")
    assert chart.locator("path.prefix").first.get_attribute("d").count("M") == 2
    expect(caption).to_contain_text("Whole window, 4 calls")

    chart.focus()
    expect(caption).to_contain_text("0 calls")
    for key in ["PageDown", *["ArrowLeft"] * 7]:
        page.keyboard.press(key)
    if "0 calls" in caption.inner_text():  # the hour has turned since the calls were sent
        page.keyboard.press("ArrowLeft")
    expect(chart).to_have_attribute("aria-valuetext", re.compile("1 call, Prefix 100%, Break-even 21.7%"))

    chart.hover(position={"x": 1, "y": 50})
    expect(chart).to_have_attribute("aria-valuenow", "0")


def test_any_name_is_text_and_its_link_works(page, odd):
    page.goto(odd)
    for name in AWKWARD_NAMES:
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        expect(page.locator(".title .badge")).to_have_text("Paying")
        page.get_by_role("link", name="All routes").click()


@pytest.mark.parametrize(
    ("route", "texts"),
    [
        (AWKWARD_NAMES[1], ["Paying"]),
        ("new", ["Too early to call this a loss"]),
        ("plain", ["does not use the cache"]),
        ("in-house", ["leave out 1 of 1 call", "assumed for <i>ours</i>", "+4.5K tokens"]),
        ("__other__", ["This is not one route"]),
        ("old", ["No calls in the last 7 days"]),
        ("never-seen", ["No calls have arrived for this route"]),
        ("x" * 201, ["could not be loaded", "200 characters"]),
        ("leaky", ["The waiver ended on 2020-01-01", "<b>latency</b>", "webhook: 1 notification still being retried"]),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_an_unusual_route_explains_itself(page, odd, route, texts):
    page.goto(f"{odd}/?route={quote(route, safe='')}")
    for text in texts:
        expect(page.get_by_role("main")).to_contain_text(text)
    assert "hook-secret" not in page.content()


def test_nothing_overflows_a_phone(page, showcase, odd):
    page.set_viewport_size({"width": 375, "height": 700})
    for url in (showcase, f"{showcase}/?route=voice-agent", odd, f"{odd}/?route={AWKWARD_NAMES[-1]}"):
        page.goto(url)
        expect(page.get_by_role("table").first).to_be_visible()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 375


def test_it_needs_the_token_and_allows_no_other_host(odd):
    assert httpx2.get(odd).status_code == 401
    assert httpx2.get(f"{odd}/static/page.py", auth=("", "reader")).status_code == 404
    assert "default-src 'none'" in httpx2.get(odd, auth=("", "reader")).headers["Content-Security-Policy"]


def test_it_works_behind_a_path_prefix(page, showcase):
    asked = []

    def proxy(route):
        asked.append(urlsplit(route.request.url).path)
        route.fulfill(response=route.fetch(url=route.request.url.replace("/tools/cache", "")))

    page.route("**/*", proxy)
    page.goto(f"{showcase}/tools/cache/")
    names(page).get_by_text("voice-agent").click()
    expect(page.get_by_role("note")).to_contain_text("Waived until")
    expect(card(page, "What to change")).to_be_visible()
    assert all(path.startswith("/tools/cache/") for path in asked)


def test_from_the_first_call_to_many_routes_and_an_outage(page, serve):
    server = serve()
    page.clock.install()
    page.goto(server.url)
    find("curl")
    subprocess.run(page.locator("pre").inner_text(), shell=True, check=True, capture_output=True)
    page.clock.fast_forward("00:20")
    expect(names(page)).to_have_text(["my-first-route"])

    server.http.post("/v1/usage", json=[call(f"route-{n}", read=1000 + n) for n in range(300)])
    page.clock.fast_forward("00:20")
    expect(names(page)).to_have_count(50)
    page.get_by_role("button", name="Show more routes").click()
    expect(names(page)).to_have_count(250)

    link = page.get_by_role("link", name="route-200")
    link.focus()
    top = page.evaluate("() => scrollY")
    server.http.post("/v1/usage", json=call("dearest", uncached=100_000))
    page.clock.fast_forward("00:20")
    expect(names(page).first).to_have_text("dearest")
    expect(link).to_be_focused()
    assert page.evaluate("() => scrollY") == top > 0

    server.kill()
    page.clock.fast_forward("00:20")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(names(page)).to_have_count(250)
    server.start()
    page.get_by_role("button", name="Try now").click()
    expect(page.get_by_role("alert")).to_have_count(0)
