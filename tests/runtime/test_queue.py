"""Batching, affinity, priority, back-pressure, cancelling and scaling, on real pools."""

import asyncio

import pytest
from PIL import Image

from tests.runtime.fake_tools import fake, lines, wait_until


def status(toolkit):
    return next(iter(toolkit.get_tool_status().values()))


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def start(toolkit, *call, **kwargs):
    return asyncio.ensure_future(toolkit.acall_tool(*call, **kwargs))


async def block(toolkit, gate):
    """Keep one worker busy until the gate exists."""
    running = start(toolkit, "fake", "act", 0, f"{gate}.log", str(gate))
    await until(lambda: lines(f"{gate}.log"))
    return running


@pytest.fixture(scope="module")
def narrow(start_tools):
    return start_tools({"fake": fake(max_queue=4)})


async def test_a_full_queue_holds_callers_back_and_loses_nothing(narrow, tmp_path):
    running = await block(narrow, tmp_path / "gate")
    calls = [start(narrow, "fake", "act", x) for x in range(300)]
    await until(lambda: status(narrow)["queued"] >= 4)
    assert status(narrow)["queued"] == 4
    (tmp_path / "gate").touch()
    assert [result.value for result in await asyncio.gather(running, *calls)] == [0, *range(300)]


async def test_cancelling_frees_the_place(narrow, tmp_path):
    log = str(tmp_path / "log")
    running = await block(narrow, tmp_path / "gate")
    calls = [start(narrow, "fake", "double", x, log) for x in (1, 2, 3, 3)]
    await until(lambda: status(narrow)["queued"] == 3)
    for call in calls[:3]:
        call.cancel()
    await until(lambda: status(narrow)["queued"] == 1)
    (tmp_path / "gate").touch()
    assert (await asyncio.gather(running, calls[3]))[1].value == 6  # merged with a cancelled call
    assert lines(log) == ["3.0"]


async def test_interactive_calls_go_first_even_past_a_full_queue(narrow, tmp_path):
    log = str(tmp_path / "log")
    calls = [await block(narrow, tmp_path / "gate")]
    calls += [start(narrow, "fake", "act", x, log) for x in range(8)]
    await until(lambda: status(narrow)["queued"] == 4)
    calls.append(start(narrow.with_priority("interactive"), "fake", "act", 99, log))
    await until(lambda: status(narrow)["queued"] == 5)
    (tmp_path / "gate").touch()
    await asyncio.gather(*calls)
    assert lines(log)[0] == "99"


async def test_waiting_calls_share_a_batch_and_a_bad_item_fails_alone(start_tools_once, tmp_path):
    log, gate = str(tmp_path / "log"), tmp_path / "gate"
    toolkit = start_tools_once({"encoder": fake("FakeEncoder", args={"log": log, "gate": str(gate)})})
    first = start(toolkit, "encoder", "look", Image.new("L", (14, 1)))
    await until(lambda: lines(log))  # alone, with no wait for a batch to fill
    calls = [start(toolkit, "encoder", "look", Image.new("L", (width, 1))) for width in (15, 13, 17)]
    await until(lambda: status(toolkit)["queued"] == 3)
    gate.touch()
    results = await asyncio.gather(first, *calls)
    assert [result.outcome for result in results] == ["ok", "ok", "tool_error", "ok"]
    assert [results[index].value[0] for index in (0, 1, 3)] == [100, 50, 25]
    assert lines(log)[:2] == ["1", "3"]
    again = await start(toolkit, "encoder", "look", Image.new("L", (14, 1)), 1)
    assert 0.2 <= results[0].info.kept_s <= results[0].info.run_s and again.info.kept_s == 0


async def test_calls_on_one_image_go_to_the_replica_that_holds_it(start_tools_once):
    toolkit = start_tools_once({"encoder": fake("FakeEncoder", num_actors=2)})
    images = [Image.new("L", (width, 1)) for width in range(20, 24)]
    await asyncio.gather(*(start(toolkit, "encoder", "look", image, x) for x in range(5) for image in images))
    for image in reversed(images):
        toolkit.encoder.look(image, 9)
    encoded = [stats.get("encode_items", 0) for stats in toolkit.get_per_actor_stats("encoder")]
    assert sum(encoded) == 4 and min(encoded) > 0


@pytest.mark.slow
async def test_replicas_scale_by_queue_time(start_tools_once, tmp_path):
    toolkit = start_tools_once({"fake": fake(max_actors=2, scale_up_after=0.2, scale_down_after=2)})
    assert status(toolkit)["total_actors"] == 1
    running = await block(toolkit, tmp_path / "gate")
    assert (await toolkit.acall_tool("fake", "act", 1)).info.worker == "fake/1"
    (tmp_path / "gate").touch()
    await running
    await until(lambda: status(toolkit)["total_actors"] == 1)
    assert toolkit.fake.act(2).value == 2
