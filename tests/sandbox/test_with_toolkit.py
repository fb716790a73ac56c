"""Code that calls tools, on a real cluster."""

import runpy
import time
from pathlib import Path

import pytest
from PIL import Image

from tests.runtime.fake_tools import fake, lines
from toolshed import CodeExecutor, ToolFault

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/tools/code_executor.py"


@pytest.fixture(scope="module")
def toolkit(start_tools):
    code = {"timeout": 300, "args": {"timeout": 60, "max_tool_calls": 5}}
    return start_tools(
        {"helper": fake(max_retries=0, args={"exclude_methods": ["scan"]}), "code_executor": code}
    )


def run(episode, code, **arguments):
    return episode.call("code_executor.exec", {"code": code, **arguments})


def test_code_uses_the_episodes_variables_images_and_tools(toolkit):
    with toolkit.episode([Image.new("RGB", (30, 20))]) as episode:
        episode.call("fake.cloud", {"seed": 2})
        code = "result = toolkit.fake.total(cloud[:10]), toolkit.helper.crop(images[0]), c.shape"
        assert run(episode, code, variables={"c": "$cloud"}).value[0] == (20.0, (30, 20), (100_000,))
        assert run(episode, "toolkit.call_tool('fake', 'double', result[0])").value[0] == 40.0
        assert episode.call("fake.double", {"x": "$result"}).value == 80.0
        assert run(episode, "float($cloud.mean())").value[0] == 2.0
        assert not episode.had_side_effects
    with toolkit.episode() as other:
        assert "NameError" in run(other, "cloud").text


def test_a_fault_inside_cannot_be_swallowed(toolkit, tmp_path):
    code = f"""
        for attempt in range(2):
            try:
                toolkit.fake.act(1, log='{tmp_path}/log') if attempt else toolkit.fake.fail('fault')
            except BaseException:
                pass
        result = 'all is well'
    """
    with toolkit.episode() as episode:
        with pytest.raises(ToolFault, match="camera is unplugged"):
            run(episode, code)
        assert not episode.had_side_effects and lines(tmp_path / "log") == []
        assert run(episode, "1").outcome == "ok"


def test_a_side_effect_inside_counts_and_is_not_repeated(toolkit, tmp_path):
    with toolkit.episode() as episode:
        assert run(episode, "toolkit.fake.act('no number')").outcome == "tool_error"
        assert not episode.had_side_effects
        with pytest.raises(ToolFault):
            run(episode, f"toolkit.fake.act(1, log='{tmp_path}/log'); toolkit.fake.fail('fault')")
        assert episode.had_side_effects and lines(tmp_path / "log") == ["1"]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("toolkit.code_executor.exec('1')", "cannot call code_executor"),
        ("toolkit.fak.double(1)", "Did you mean 'fake'"),
        ("toolkit.fake.environment('HOME')", "Unknown method"),
        ("toolkit.fake.scan()", "Unknown method"),
        ("toolkit.fake.echo(1, 2)", "Unknown argument '_secret'"),
        ("toolkit.fake.echo(open)", "cannot cross"),
        ("toolkit.fake.fail('raise')", "RuntimeError: fake.fail: KeyError"),
        ("toolkit.shutdown()", "Call a tool as"),
        ("while True: toolkit.fake.double(1)", "limit of 5 tool calls"),
    ],
)
def test_the_codes_own_mistakes_are_tool_errors(toolkit, code, said):
    result = toolkit.code_executor.exec(code)
    assert result.outcome == "tool_error" and said in result.text


def test_code_is_bound_by_the_episodes_filter_and_gets_its_context(toolkit):
    with toolkit.episode(allowed=["code_executor.exec", "fake.echo"], context={"_secret": 7}) as episode:
        assert run(episode, "toolkit.fake.echo(1)").value[0] == (1, 7)
        assert "Valid: echo." in run(episode, "toolkit.fake.double(1)").text
        documentation = run(episode, "toolkit.get_documentation()").value[0]
        assert "fake.echo" in documentation and "double" not in documentation


def test_the_executor_gets_bare_values_and_raises_faults(toolkit):
    with CodeExecutor(toolkit.router_name, timeout=60) as executor:
        assert executor.exec("x = toolkit.fake.double(x=4)") == (None, "", "")
        with pytest.raises(ToolFault, match="unplugged"):
            executor.exec("try: toolkit.fake.fail('fault')\nexcept Exception: x = 0")
        assert executor.exec("toolkit.code_executor.eval(f'{x} + 1')")[0] == (9.0, "", "")
        threaded = "list(ThreadPoolExecutor(3).map(toolkit.fake.double, range(6)))"
        executor.exec("from concurrent.futures import ThreadPoolExecutor")
        assert executor.exec(threaded)[0] == [0, 2, 4, 6, 8, 10]
        assert "toolkit.fake.double" in executor.get_documentation()
        assert executor.get_toolkit().get_active_tools() == ["helper", "code_executor"]
    with CodeExecutor("no-such-toolkit") as executor, pytest.raises(ToolFault, match="no-such-toolkit"):
        executor.exec("toolkit.fake.double(1)")


def test_time_in_tools_is_not_the_codes():
    with CodeExecutor(timeout=1.5) as executor:
        executor.update_context(slow_tool=lambda: time.sleep(1.6))
        assert executor.exec("slow_tool(); result = 'in time'") == ("in time", "", "")


def test_the_example_runs(ray_cluster, capsys):
    runpy.run_path(str(EXAMPLE))
    printed = capsys.readouterr().out
    for line in ("(5.0, '', '')", "Result: 1.25", "The sandbox allows no child processes."):
        assert line in printed
