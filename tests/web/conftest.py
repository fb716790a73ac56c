"""One browser for the session, and apps to point it at."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.web.browser import launch
from toolshed.web.server import WebServer
from toolshed.web.site import Site


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """`serve(toolkit=..., runs=...)` starts an app on a free port, until the end of the module."""
    servers = []

    def start(**site):
        site.setdefault("chats", tmp_path_factory.mktemp("chats"))
        servers.append(WebServer(Site(**site), port=0))
        return servers[-1]

    yield start
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(WebServer.stop, servers))


@pytest.fixture
def api():
    """`api(server)` is an HTTP client with the token, whose paths are relative to api/."""
    clients = []

    def connect(server):
        headers = {"Authorization": f"Bearer {server.token}"}
        options = {"timeout": 120, "trust_env": False, "verify": False}  # plain HTTP: load no certificates
        clients.append(httpx.Client(base_url=f"{server.address}api/", headers=headers, **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture(scope="package")
def browser():
    """Playwright's loop must end with this folder's tests, or later ones could not start theirs."""
    with launch() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """A fresh page: `page.goto(server.url + "#/runs")`. Script errors and stray requests fail the test."""
    from playwright.sync_api import expect

    context, trouble = browser.new_context(viewport={"width": 1440, "height": 900}), []
    page = context.new_page()
    near = ("http://127.0.0.1:", "http://localhost:", "data:", "blob:")
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda said: "Content Security Policy" in said.text and trouble.append(said.text))
    page.on("request", lambda request: request.url.startswith(near) or trouble.append(request.url))
    page.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)
    yield page
    context.close()
    assert not trouble
