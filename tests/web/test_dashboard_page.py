"""What the Dashboard says in Chromium about tools that fail, pools that die and servers that come and go."""

import json
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from playwright.sync_api import expect

from tests.runtime.fake_tools import fake
from tests.runtime.test_faults import kill
from tests.web.local_tools import LocalToolkit
from toolshed.runtime.cluster.server_record import ServerRecord
from toolshed.runtime.config import NAMESPACE
from toolshed.web.dashboard import api as dashboard_api

pytestmark = pytest.mark.slow


def stat(page, label):
    return page.locator(".stat", has_text=label).locator("b")


def test_bad_calls_restarts_and_a_queue_through_a_pools_death_and_a_stop(
    start_tools_once, serve, page, tmp_path
):
    toolkit = start_tools_once({"fake": fake()})
    page.goto(serve(toolkit=toolkit).url + "#/dashboard")
    row = page.get_by_role("region", name="fake")
    for _ in range(5):
        assert toolkit.fake.fail("bad").outcome == "bad_call"
    expect(page.locator("h1")).to_have_text("fake is failing")
    expect(page.locator(".verdict")).to_contain_text("5 of its last 5 calls ended in bad_call")
    for number in range(5):
        toolkit.fake.double(number)
    expect(page.locator("h1")).not_to_have_text("fake is failing")

    kill(toolkit.get_tool_status()["fake"]["replicas"][0]["pid"])
    expect(stat(page, "Restarts")).to_have_text("1")
    kill(toolkit.get_tool_status()["fake"]["pid"])
    expect(stat(page, "Restarts")).to_have_text("2")
    expect(row.locator("[data-label='Bad calls']")).to_have_text("5")

    with ThreadPoolExecutor(9) as threads:
        try:
            for number in range(9):
                threads.submit(toolkit.fake.act, number, gate=str(tmp_path / "gate"))
            expect(stat(page, "Queued")).to_have_text("8")
            toolkit.shutdown()
        finally:
            (tmp_path / "gate").touch()
    expect(page.locator("h1")).to_have_text("The toolkit is not running")
    expect(stat(page, "Queued")).to_have_text("–")
    expect(row.locator("[data-label=Queue]")).to_have_text("–")


def test_a_server_that_is_starting_says_so_until_it_stops(serve, page, monkeypatch):
    monkeypatch.setattr(dashboard_api, "_HEALTH_KEPT_S", 0.1)
    record, toolkit = ServerRecord("still-loading"), LocalToolkit()
    record.folder.mkdir(parents=True)
    process = {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}
    record.info_path.write_text(json.dumps(process))
    toolkit.router_name, toolkit.namespace = record.name, NAMESPACE
    try:
        page.goto(serve(toolkit=toolkit).url + "#/dashboard")
        expect(page.locator("h1")).to_have_text("The server is starting")
        record.mark_stopped("its tools did not load")
        expect(page.locator(".verdict")).to_contain_text(re.compile("not running.*its tools did not load"))
    finally:
        record.mark_stopped("the test has ended")
        record.info_path.unlink()
