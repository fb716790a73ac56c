"""State for one episode, on real pools, at the level of the client."""

import asyncio
import gc
import subprocess
import sys

import pytest

from tests.runtime.fake_sessions import FakeWalk, with_sessions
from tests.runtime.fake_tools import lines, wait_until
from tests.runtime.test_faults import kill
from tests.runtime.test_queue import start, status, until
from toolshed import ToolFault, tool_method
from toolshed.sdk.schema import describe


@pytest.fixture(scope="module")
def toolkit(start_tools):
    walk = with_sessions(num_actors=2, sessions={"max_open": 2})
    return start_tools({"walk": walk, "caller": with_sessions("FakeCaller")})


@pytest.fixture(autouse=True)
def _none_is_left(request):
    yield
    if "toolkit" in request.fixturenames:
        gc.collect()
        wait_until(lambda: status(request.getfixturevalue("toolkit"))["sessions"] == 0, 60)


async def walk(tools):
    steps = [(await tools.acall_tool("walk", "step")).value for _ in range(3)]
    return [x for x, _ in steps], {pid for _, pid in steps}


async def test_each_episode_has_its_own_state_on_one_replica(toolkit):
    starts = [0, 0, 100, 200]
    episodes = [toolkit.for_episode({"start": x}) for x in starts]
    walks = await asyncio.gather(*map(walk, episodes))
    assert [positions for positions, _ in walks] == [[x + 1, x + 2, x + 3] for x in starts]
    assert [len(pids) for _, pids in walks] == [1] * 4
    assert [replica["sessions"] for replica in status(toolkit)["replicas"]] == [2, 2]
    assert [await each.aend_episode() for each in episodes] == [{"walk": {"end": x + 3}} for x in starts]
    assert episodes[0].end_episode() == {"walk": {"end": 3}}
    assert episodes[0].walk.step().outcome == "fault"


async def test_a_session_waits_for_a_free_place(toolkit):
    episodes = [toolkit.for_episode({"start": 0}) for _ in range(5)]
    await asyncio.gather(*map(walk, episodes[:4]))
    fifth = start(episodes[4], "walk", "step")
    await until(lambda: status(toolkit)["queued"] == 1)
    assert status(toolkit)["sessions"] == 4
    episodes[0].abandon_episode()
    assert (await fifth).value[0] == 1


def test_a_collected_episode_is_closed_and_an_unused_one_opens_nothing(toolkit, tmp_path):
    log = str(tmp_path / "log")
    assert toolkit.for_episode({"start": 0, "log": log}).end_episode() == {}
    toolkit.for_episode({"start": 5, "log": log}).walk.step()
    assert wait_until(lambda: lines(log)) == ["6"]


def test_a_tool_that_calls_tools_shares_the_episodes_session(toolkit):
    tools = toolkit.for_episode({"start": 20})
    assert [call().value[0] for call in (tools.caller.walk, tools.walk.step, tools.caller.walk)] == [
        21,
        22,
        23,
    ]
    assert tools.end_episode() == {"walk": {"end": 23}}


def test_a_call_without_an_episode_says_how_to_make_one(toolkit):
    result = toolkit.walk.step()
    assert result.outcome == "bad_call" and "toolkit.episode(" in result.text
    assert toolkit.for_episode({"start": 0}).walk.step(_session={"x": 7}).outcome == "bad_call"
    assert toolkit.walk.open_session({}).outcome == "bad_call"


def test_errors_in_opening_and_closing_are_faults(toolkit):
    for context, cause in (({}, "KeyError: 'start'"), ({"start": (x for x in "")}, "cannot be sent")):
        result = toolkit.for_episode(context).walk.step()
        assert (result.outcome, result.side_effects) == ("fault", False) and cause in result.text
    tools = toolkit.for_episode({"start": 12})
    tools.walk.step()
    with pytest.raises(ToolFault, match="unlucky"):
        tools.end_episode()


def test_a_lost_session_is_a_fault_and_never_starts_afresh(toolkit):
    tools, other = toolkit.for_episode({"start": 0}), toolkit.for_episode({"start": 50})
    assert tools.walk.step().value[1] != other.walk.step().value[1]
    for result in (tools.walk.die(), tools.walk.step()):
        assert (result.outcome, result.side_effects) == ("fault", False)
        assert "may be run again" in result.text
    with pytest.raises(ToolFault, match="session was lost"):
        tools.end_episode()
    assert other.walk.step().value[0] == 52


def test_changing_a_session_is_no_side_effect_unless_the_author_says_so():
    class Moves(FakeWalk):
        @tool_method(side_effects=True)
        def move(self, _session=None): ...

    tool = Moves()
    methods = describe(tool).methods
    assert (methods["die"].side_effects, methods["move"].side_effects) == (False, True)
    tool.uses_sessions = False
    assert describe(tool).methods["die"].side_effects and not describe(tool).has_sessions


@pytest.mark.slow
def test_sessions_end_with_their_client_and_with_their_pool(start_tools_once, ray_cluster, tmp_path):
    toolkit, log = start_tools_once({"walk": with_sessions(sessions={"lease": 6})}), str(tmp_path / "log")
    ours = toolkit.for_episode({"start": 0})
    ours.walk.step()
    program = (
        f"import os, toolshed; tools = toolshed.get_toolkit({toolkit.router_name!r})"
        f".for_episode(dict(start=40, log={log!r})); tools.walk.step(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert wait_until(lambda: lines(log)) == ["41"]
    assert ours.walk.step().value[0] == 2  # it was idle for longer than the lease, but its client lives
    kill(status(toolkit)["pid"])
    result = ours.walk.step()
    assert (result.outcome, result.side_effects) == ("fault", False) and "session was lost" in result.text


@pytest.mark.slow
def test_sessions_are_bounded_in_memory_and_in_their_wait(start_tools_once):
    limits = {"max_open": 2, "memory_gb": 0.2, "wait": 1}
    toolkit = start_tools_once({"walk": with_sessions(sessions=limits)})
    greedy, modest, late = (toolkit.for_episode({"start": 0}) for _ in range(3))
    assert [tools.walk.grow(1).outcome for tools in (greedy, modest)] == ["ok", "ok"]
    assert "sessions.max_open" in late.walk.step().text
    greedy.walk.grow(300)
    wait_until(lambda: status(toolkit)["sessions"] == 1)
    assert "sessions.memory_gb" in greedy.walk.step().text
    assert wait_until(lambda: late.walk.step().value)[0] == modest.walk.step().value[0] == 1
