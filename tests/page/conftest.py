"""A real browser, the demo, and a service with every unusual state.

Any script error or breach of the page's security policy fails the test.
"""

import time

import httpx2
import pytest
from playwright.sync_api import expect

from tests.page import odd as odd_service
from tests.page.programs import chromium, demo
from tests.programs import Server, free_port, until

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def showcase(tmp_path_factory):
    port = free_port()
    with demo(tmp_path_factory.mktemp("demo"), port):
        until(lambda: httpx2.get(f"http://127.0.0.1:{port}/healthz", timeout=120), seconds=120)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("odd"), odd_service.CONFIG.format(closed_port=free_port())).start()
    try:
        odd_service.fill(server.http, time.time())
        yield server.url
    finally:
        server.kill()
        server.http.close()


@pytest.fixture
def page(browser):
    faults = []
    with browser.new_context(http_credentials={"username": "", "password": "reader"}, timezone_id="UTC") as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        yield page
    assert not faults
