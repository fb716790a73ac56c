"""The pools' event feed: first on a made-up clock, then with workers and pools that really die."""

import asyncio
import itertools
import random
import time

import pytest

from tests.launch.test_gateway import Served
from tests.runtime.fake_tools import fake
from tests.runtime.test_faults import kill
from toolshed.runtime.pool.events import GRAIN_S, MOST_SPANS, SAMPLE_S, Cursor, Feed
from toolshed.runtime.pool.stats import PoolStats
from toolshed.runtime.watcher import POOL_DIED, TOOLKIT_STOPPED, History, Watcher


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def spans(history):
    return history.ended.since(0) + history.open


def states(history):
    return [span.state for span in spans(history)]


@pytest.mark.parametrize("seed", range(5))
def test_spans_leave_no_gap_and_lose_no_call_however_they_are_read(seed):
    draw, clock, history = random.Random(seed), Clock(), History()
    feed, calls, busy = Feed(clock), 0, 0.0

    def spend():
        seconds = draw.choice([0.001, 0.01, 0.5]) * draw.random()
        clock.now += seconds
        if draw.random() < 0.2:
            history.take(feed.read(history.cursor, {}), clock.now + 100)
        return seconds

    feed.enter(0, "available", node="n1")
    for _ in range(500):
        spend()
        feed.run_began(0, "m", size := draw.randint(1, 4))
        calls, busy = calls + size, busy + spend()
        feed.run_ended(0)
    history.take(feed.read(history.cursor, {}), clock.now + 100)
    seen = spans(history)
    assert (seen[0].start, seen[-1].end) == (pytest.approx(100), None)
    assert all(one.end == pytest.approx(other.start) for one, other in itertools.pairwise(seen))
    assert sum(span.calls for span in seen) == calls
    assert sum(s.end - s.start - s.idle_s for s in seen if s.state == "running") == pytest.approx(busy)
    assert {span.node for span in seen} == {"n1"}


def test_the_record_grows_with_time_not_with_calls_and_is_bounded():
    feed = Feed(clock := Clock())
    feed.enter(0, "available")

    def run(count, seconds):
        for _ in range(count):
            feed.run_began(0, "m", 1)
            clock.now += seconds
            feed.run_ended(0)
        return feed.read(Cursor(), {}).ended

    assert len(run(10_000, 0.0001)) <= 2 / GRAIN_S + 1
    assert len(run(MOST_SPANS, 1.0)) == MOST_SPANS


def test_a_sample_has_the_mean_queue_and_what_is_new():
    feed, stats = Feed(clock := Clock()), PoolStats()
    for queued in (2, 4, 0, 0):
        clock.now += SAMPLE_S / 2
        stats.sources.update(cache=1, computed=2)
        stats.waited_s += 1
        feed.tick(queued, stats)
    found = [(each.queued, each.calls, each.hits, each.waited_s) for each in feed.read(Cursor(), {}).samples]
    assert found == [(3, 6, 2, 2), (0, 6, 2, 2)]


async def watch(watcher, condition):
    deadline = time.monotonic() + 120
    while True:
        await watcher.collect()
        if (history := watcher.tools.get("fake")) and condition(history):
            return history
        assert time.monotonic() < deadline, history and spans(history)
        await asyncio.sleep(0.05)


async def test_a_watcher_sees_a_worker_a_pool_and_the_toolkit_end(start_tools_once, tmp_path, monkeypatch):
    toolkit = start_tools_once({"fake": fake()})
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path))
    served = Served(toolkit)
    near, far = Watcher(toolkit.router_name, toolkit.namespace), Watcher("far", toolkit.namespace)
    assert toolkit.fake.fail("die", str(tmp_path / "log"), times=1).value == "recovered"
    life = ["starting", "available", "running"]
    for watcher in (near, far):
        history = await watch(watcher, lambda history: history.status)
        assert states(history) == [*life, "dead", *life, "available"]
        run, death = spans(history)[2:4]
        assert (run.detail, run.calls, death.detail) == ("fail", 1, "its worker died")
        assert death.node == history.status["replicas"][0]["node"]

    kill(history.status["pid"])
    for watcher in (near, far):
        history = await watch(watcher, lambda history: states(history)[8:] == ["dead", *life[:2]])
        assert spans(history)[8].detail == POOL_DIED
    served.record.mark_stopped("the test has ended")
    served.gateway.close()

    toolkit.shutdown()
    history = await watch(near, lambda history: near.problem)
    assert (history.state, history.open[0].detail) == ("stopped", TOOLKIT_STOPPED)
    assert "No toolkit named" in near.problem
