"""Tools in this process answer as those in a pool do."""

import numpy as np
import pytest

from tests.debugging.tools import LogEcho
from tests.pipeline.fakes import squares
from tests.runtime.fake_sessions import FakeWalk
from toolshed import ConfigError
from toolshed._util.log_context import sample_context
from toolshed.runtime.local import LocalToolkit

TOOLS = {"echo": {"import_path": "tests.debugging.tools:LogEcho"}}


@pytest.fixture(scope="module")
def pooled(start_tools):
    return start_tools(TOOLS)


def test_a_workers_traceback_and_log_label_cross_the_pool(pooled):
    with sample_context("a"), pooled.episode() as episode:
        assert episode.call("echo.log", {"text": "hello"}).value == "[sample a, call 1 echo.log] hello"
        failed = episode.call("echo.fail")
    assert "in fail" in failed.info.traceback and "Traceback" not in failed.text


def test_outcomes_and_texts_are_those_of_a_pool(pooled):
    def replies(toolkit):
        large = np.ones(100_000)
        results = [
            toolkit.echo.log("hello"),
            toolkit.echo.log([1]),
            toolkit.echo.log(txt="hello"),
            toolkit.call_tool("echo", "lgo"),
            toolkit.echo.fail(),
            toolkit.echo.clear(large),
            toolkit.echo.unsendable(),
        ]
        assert large.all()
        return [(result.outcome, result.text) for result in results]

    with LocalToolkit([LogEcho()]) as local:
        assert replies(local) == replies(pooled)
        assert [outcome for outcome, _ in replies(local)] == ["ok", *["bad_call"] * 3, *["tool_error"] * 3]
        assert local.schema_hash() == pooled.schema_hash()


def test_an_array_is_copied_once_and_no_later_change_reaches_the_copy():
    mine = np.arange(100_000.0)
    view = mine.view()
    view.flags.writeable = False  # which does not stop a change through `mine`
    with LocalToolkit([LogEcho()]) as local:
        first = local.echo.keep(view)
        mine[:] = 0
        second = local.echo.keep(first.value["twice"][:50_000])
    assert np.array_equal(first.value["same"], np.arange(100_000))
    assert np.array_equal(second.value["twice"], 4 * np.arange(50_000))
    assert np.shares_memory(first.value["same"], first.variables["same"])
    assert np.shares_memory(second.value["same"], first.value["twice"])
    assert not second.value["same"].flags.writeable


def test_a_tool_that_does_not_load_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"'sam2' did not load\. The model folder .* does not exist"):
        LocalToolkit({"sam2": {"args": {"model_id": str(tmp_path / "gone")}}})


def test_each_episode_has_its_own_session(tmp_path):
    with LocalToolkit([FakeWalk()]) as toolkit:
        assert toolkit.walk.step().outcome == "bad_call"
        first, second = (toolkit.episode(context={"start": x, "log": tmp_path / "closed"}) for x in (0, 100))
        steps = [episode.call("walk.step").value[0] for episode in (first, second, first)]
        assert steps == [1, 101, 2]
        own = toolkit.for_episode({"start": 7})
        own.walk.step()
        assert own.end_episode() == {"walk": {"end": 8}}
    assert sorted((tmp_path / "closed").read_text().split()) == ["101", "2"]


def test_code_calls_the_other_tools_of_this_process():
    tools = {"code_executor": {}, "walk": {"import_path": "tests.runtime.fake_sessions:FakeWalk"}}
    with LocalToolkit(tools) as toolkit, toolkit.episode(context={"start": 5}) as episode:
        episode.call("walk.step")
        assert episode.call("code_executor.eval", {"expression": "toolkit.walk.step()[0]"}).value[0] == 7


def test_a_class_in_place_of_an_instance_is_refused():
    with pytest.raises(ConfigError, match=r"as in \[MyTool\(\)\]"):
        LocalToolkit([LogEcho])


class FakeServer(LocalToolkit):
    """Reports more suspect errors, and another version, each time that it is asked."""

    in_process = False
    asked = 0

    def get_tool_status(self):
        self.asked += 1
        return {"echo": {"suspect_errors": 3 * self.asked, "peak_gpu_memory_gb": 8 / self.asked}}

    def versions(self):
        return {"echo": {"version": str(self.asked)}}


def test_a_summary_tells_what_happened_to_the_tools_during_the_run(tmp_path):
    with FakeServer([LogEcho()]) as toolkit:
        summary = squares(tmp_path).run(toolkit)
    assert (summary["suspect_errors"], summary["peak_gpu_memory_gb"]) == ({"echo": 3}, {"echo": 4})
    assert any("echo was updated during the run" in caveat for caveat in summary["caveats"])
