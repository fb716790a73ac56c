"""The dashboard: its verdict, its life beside a toolkit, and its page in Chromium."""

import io
import json
import re
import socket
import subprocess
import sys
from collections import Counter

import httpx
import numpy as np
import pytest
from PIL import Image

from tests.runtime.fake_tools import fake, wait_until
from tests.runtime.test_faults import kill
from toolshed import get_toolkit, shutdown_toolkit
from toolshed.errors import StartError
from toolshed.runtime.pool.events import Cursor, Feed
from toolshed.runtime.pool.stats import PoolStats
from toolshed.runtime.watcher import History
from toolshed.web.dashboard.figures import figures, judge


def pool(busy, queued, calls=10, replica="available", since=0):
    """Thirty seconds of a pool on a made-up clock. Before `since` its queue is empty."""
    now = 0.0
    feed, stats, history = Feed(lambda: now), PoolStats(), History()
    feed.enter(0, replica)
    for second in range(30):
        if busy:
            feed.run_began(0, "m", calls)
            now += busy
            feed.run_ended(0)
        now = second + 1.0
        stats.sources.update(computed=calls * 0.8, cache=calls * 0.2)
        stats.waited_s += queued
        feed.tick(queued if second >= since else 0, stats)
    history.take(feed.read(Cursor(), {}), now)
    return figures(history, now, Counter())


def test_figures_cover_the_last_ten_seconds():
    found = pool(busy=0.25, queued=4, since=25)
    assert (found.busy, found.queued, found.calls_per_s) == pytest.approx((0.25, 2, 10))
    assert (found.replicas, found.wait_s, found.hits) == pytest.approx((1, 0.4, 0.2))


@pytest.mark.parametrize(
    ("tools", "bottleneck", "words"),
    [
        (
            {"a": pool(1, 0), "b": pool(0.9, 5), "c": pool(0.9, 2)},
            "b",
            "waited 500 ms, and its replica is 90% busy. Raise",
        ),
        ({"a": pool(0.5, 0), "b": pool(0, 3, 0, "starting")}, "b", "no replica is ready"),
        ({"a": pool(0.5, 0), "b": pool(0, 0, 0, "dead")}, None, "No replica is ready for b."),
        ({"a": pool(0.5, 0), "b": pool(0, 0, 0, "starting")}, None, "No replica is ready yet for b."),
        ({"a": pool(0.5, 0), "b": figures(History(), 0, Counter())}, None, "no news from b."),
        ({"a": pool(0.3, 0.1), "b": pool(0.6, 0)}, None, "busiest tool is b, at 60%"),
        ({"a": pool(0, 0, 0)}, None, "No tool has been called"),
    ],
)
def test_the_bottleneck_is_the_tool_that_calls_wait_for(tools, bottleneck, words):
    verdict = judge(tools)
    assert verdict.bottleneck == bottleneck
    assert words in verdict.detail


def news(printed, after=""):
    address, token = re.search(r"(http://127\.0\.0\.1:\d+/)\?token=(\S+)", printed).groups()
    options = {"headers": {"Authorization": f"Bearer {token}"}, "trust_env": False, "verify": False}
    return httpx.get(f"{address}api/dashboard", params={"after": after}, timeout=120, **options)


def test_the_dashboard_starts_and_stops_with_its_toolkit(start_tools_once, capsys):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(StartError, match="Give another port"),
    ):
        start_tools_once(
            {"fake": fake("FakeSlowLoader")}, dashboard=True, dashboard_port=taken.getsockname()[1]
        )
    toolkit = start_tools_once({"fake": fake()}, dashboard=True, dashboard_port=0)
    printed = capsys.readouterr().out
    first = wait_until(
        lambda: (found := news(printed).json())["tools"] and found["tools"][0]["ended"] and found
    )
    assert [span[1] for span in first["tools"][0]["ended"]] == ["starting"]
    toolkit.fake.double(1)
    later = wait_until(lambda: news(printed, first["cursor"]).json()["tools"][0]["ended"])
    assert later[0][1] == "available"
    assert "cursor" in news(printed, "nonsense").json()["error"]
    toolkit.shutdown()
    with pytest.raises(httpx.ConnectError):
        news(printed)


@pytest.mark.slow
def test_a_detached_dashboard_outlives_its_starter(ray_cluster, tmp_path):
    (config := tmp_path / "tools.json").write_text(json.dumps({"calculator": {}}))
    main = "import sys; from toolshed.launch.launch_toolkit import main; sys.exit(main())"
    flags = f"--router-name watched --ray-address {ray_cluster} --detached --dashboard --dashboard-port 0"
    try:
        printed = subprocess.check_output(
            [sys.executable, "-c", main, "--config", config, *flags.split()], text=True
        )
        assert get_toolkit("watched").calculator.add(1, 2).value == 3
        wait_until(lambda: any(tool["outcomes"].get("ok") for tool in news(printed).json()["tools"]))
    finally:
        shutdown_toolkit("watched")
    with pytest.raises(httpx.ConnectError):
        news(printed)


def red_pixels(canvas):
    """The (row, column) of each pixel in the colour of death."""
    pixels = np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"))
    return np.argwhere((pixels == (0xD8, 0x34, 0x2A)).all(axis=2))


@pytest.mark.slow
def test_the_page_shows_a_killed_worker_and_names_the_bottleneck(start_tools_once, serve, page, tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    from playwright.sync_api import expect

    toolkit = start_tools_once({"fake": fake(num_actors=2), "calculator": {}})
    page.add_init_script(
        "const start = OscillatorNode.prototype.start;"
        "OscillatorNode.prototype.start = function (at) {"
        "(window.notes ??= []).push(this.type); start.call(this, at) }"
    )
    page.goto(serve(toolkit=toolkit).url + "#/dashboard")
    row = page.get_by_role("region", name="fake")
    canvas, sound = row.locator("canvas"), row.get_by_role("button", name="Sound for fake")
    expect(canvas).to_have_attribute("aria-label", re.compile("replica 1 is available"))
    expect(page.locator(".nodes")).to_contain_text(socket.gethostname())
    assert not len(red_pixels(canvas))

    kill(toolkit.get_tool_status()["fake"]["replicas"][1]["pid"])
    expect(page.locator(".deaths")).to_contain_text(re.compile("fake, replica 1 on .*: it died while idle"))
    wait_until(lambda: len(red_pixels(canvas)))
    page.get_by_role("button", name="Pause").click()
    y, x = red_pixels(canvas).mean(axis=0)
    canvas.hover(position={"x": x, "y": y})
    expect(row.locator(".tip")).to_contain_text("Replica 1: dead")
    page.get_by_role("button", name="Pause").click()
    assert page.evaluate("window.notes") is None

    sound.click()
    with ThreadPoolExecutor(12) as threads:
        try:
            for number in range(12):
                threads.submit(toolkit.fake.act, number, gate=str(tmp_path / "gate"))
            expect(page.locator("h1")).to_have_text("fake is the bottleneck")
        finally:
            (tmp_path / "gate").touch()
    numbers = iter(range(10**6))
    wait_until(lambda: toolkit.fake.act(next(numbers)) and len(page.evaluate("window.notes")) > 1)

    toolkit.shutdown()
    expect(page.locator("h1")).to_have_text("The toolkit is not running")
    expect(row).to_contain_text("stopped")
