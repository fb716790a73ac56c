"""Workers, pools and the registry really die here."""

import asyncio
import os
import signal

import psutil
import pytest
import ray
from PIL import Image

from tests.runtime.fake_tools import fake, lines, wait_until
from tests.runtime.test_queue import block, start, status, until
from toolshed import ToolFault, get_toolkit
from toolshed.errors import StartError


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: is_gone(pid))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools({"fake": fake(max_retries=1)})


@pytest.mark.parametrize("how", ["die", "memory"])
def test_a_pure_call_is_retried_on_a_new_worker(toolkit, tmp_path, how):
    log = str(tmp_path / "log")
    result = toolkit.fake.fail(how, log, times=1)
    assert (result.value, result.info.attempts) == ("recovered", 2)
    assert len(set(lines(log))) == 2


def test_a_side_effect_never_runs_twice_and_variables_outlive_the_worker(toolkit, tmp_path):
    log = str(tmp_path / "log")
    with toolkit.episode() as episode:
        episode.call("fake.scan")
        with pytest.raises(ToolFault, match="not repeated"):
            episode.call("fake.act", {"x": 1, "log": log, "die": True})
        assert episode.had_side_effects
        assert episode.call("fake.total", {"cloud": "$scan"}).value == episode.variables["scan"].sum()
    assert lines(log) == ["1"]


async def test_a_call_that_kills_workers_fails_alone(toolkit, tmp_path):
    for x in range(20):  # once the pool knows that these are quick, it sends them together
        await asyncio.gather(
            start(toolkit, "fake", "double", -x), start(toolkit, "fake", "fail", "nothing", times=x)
        )
    calls = [await block(toolkit, tmp_path / "gate")]
    calls += [start(toolkit, "fake", "double", 1), start(toolkit, "fake", "fail", "die")]
    calls += [start(toolkit, "fake", "double", 2)]
    await until(lambda: status(toolkit)["queued"] == 3)
    (tmp_path / "gate").touch()
    assert [result.outcome for result in await asyncio.gather(*calls)] == ["ok", "ok", "fault", "ok"]


async def test_clients_carry_on_when_the_pool_and_the_registry_die(toolkit, tmp_path):
    made, acted, gate = str(tmp_path / "made"), str(tmp_path / "gate.log"), tmp_path / "gate"
    async with toolkit.episode() as episode:
        await episode.acall("fake.cloud", {"seed": 5, "log": made})
        await episode.acall("fake.scan")
        unread = toolkit.fake.cloud(6)
        acting = await block(toolkit, gate)
        queued = start(toolkit, "fake", "double", 8)
        await until(lambda: status(toolkit)["queued"] == 1)
        kill(ray.get(ray.get_actor(toolkit.router_name, "toolshed").pid.remote()))
        kill(status(toolkit)["pid"])
        assert (await queued).value == 16
        assert (await acting).outcome == "fault" and lines(acted) == ["0"]
        assert (await episode.acall("fake.total", {"cloud": "$cloud"})).value == 500_000
        assert lines(made) == ["5", "5"]  # the pure call that made it ran again
        assert unread.value["cloud"][0] == 6
        with pytest.raises(ToolFault, match="no pure call can make it again"):
            await episode.acall("fake.total", {"cloud": "$scan"})
    assert get_toolkit(toolkit.router_name).fake.double(9).value == 18


async def test_time_outs_stop_the_work_and_empty_the_queue(start_tools_once, tmp_path):
    toolkit = start_tools_once({"fake": fake(timeout=2, max_retries=0)})
    log = str(tmp_path / "log")
    hung, behind = await asyncio.gather(
        start(toolkit, "fake", "fail", "hang", log), start(toolkit, "fake", "act", 1)
    )
    assert behind.value == 1
    assert hung.outcome == "fault" and "time-out of 2 s" in hung.text
    wait_until(lambda: is_gone(int(lines(log)[0])))
    results = await asyncio.gather(*(start(toolkit, "fake", "nap", 0.5) for _ in range(12)))
    assert results[0].outcome == "ok"
    assert "queued for over 2 s" in results[-1].text and results[-1].side_effects is False


async def test_batches_shrink_after_running_out_of_memory(start_tools_once, tmp_path):
    log, gate = str(tmp_path / "log"), tmp_path / "gate"
    toolkit = start_tools_once(
        {"encoder": fake("FakeEncoder", args={"log": log, "gate": str(gate), "most": 4})}
    )
    calls = [start(toolkit, "encoder", "look", Image.new("L", (14, 1)))]
    await until(lambda: lines(log))
    calls += [start(toolkit, "encoder", "look", Image.new("L", (width, 1))) for width in range(20, 28)]
    await until(lambda: status(toolkit)["queued"] == 8)
    gate.touch()
    assert {result.outcome for result in await asyncio.gather(*calls)} == {"ok"}
    assert lines(log) == ["1", "8", "4", "4"]


def test_a_tool_that_cannot_load_reports_its_traceback_without_waiting_for_others(start_tools_once):
    tools = {"slow": fake("FakeSlowLoader"), "broken": fake("FakeBrokenTool")}
    with pytest.raises(StartError, match=r"(?s)'broken' did not load.*fake_tools\.py.*weights\.pt"):
        start_tools_once(tools, router_name="never-loads")
    wait_until(lambda: not [a for a in ray.util.list_named_actors(True) if "never-loads" in a["name"]])


@pytest.mark.slow
def test_a_tool_that_stops_loading_faults_and_later_recovers(start_tools_once, tmp_path):
    gone = tmp_path / "gone"
    toolkit = start_tools_once({"fake": fake("FakeBrokenTool", args={"once_this_exists": str(gone)})})
    gone.touch()
    kill(status(toolkit)["replicas"][0]["pid"])
    result = toolkit.fake.double(1)
    assert result.outcome == "fault" and "weights.pt" in result.text
    gone.unlink()
    wait_until(lambda: toolkit.fake.double(1).value == 2)
