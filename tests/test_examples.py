"""The programs in examples/. Those that need a fake model server run in tests/agent."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(ray_cluster, capsys, tmp_path, monkeypatch):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.slow
def test_other_processes_use_the_tools_while_they_are_up(run, ray_cluster, monkeypatch):
    printed = []

    def while_waiting_for_enter(prompt):
        printed.append(run("call_tools.py"))
        printed.append(subprocess.check_output([sys.executable, EXAMPLES / "contention.py"], text=True))

    monkeypatch.setenv("RAY_ADDRESS", ray_cluster)
    monkeypatch.setattr("builtins.input", while_waiting_for_enter)
    run("start_tools.py")
    calls, contention = printed
    assert "6 × 7 = 42 (computed)\n6 × 7 = 42 (cache)\nbad_call" in calls
    assert contention.count("4 of 4 calls answered") == 3
    first, second = map(int, re.search(r"by replica: \[(\d+), (\d+)\]", contention).groups())
    assert first + second == 12 and first and second


@pytest.mark.slow
def test_the_custom_tool(run):
    printed = run("custom_tool.py")
    assert "'red', 'green' or 'blue'" in printed and "20% is red." in printed and "$masked_crop" in printed


@pytest.mark.slow
def test_how_far(run):
    assert 2.2 <= float(re.search(r"The motorcycle is ([\d.]+) m away", run("how_far.py"))[1]) <= 2.5
