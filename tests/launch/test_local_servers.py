"""Commands that start a cluster of their own, each in its own process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.slurm.bed import ROOT, SUMS, TOOLSHED, records, wait_for
from toolshed.launch.running.processes import is_alive

pytestmark = pytest.mark.slow

LAUNCH = Path(sys.executable).with_name("toolshed-launch")
EXPORT = Path(sys.executable).with_name("toolshed-export-schemas")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TOOLSHED_CONFIG_DIR", str(ROOT / "tests/launch/conf"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(*argv, code=0):
        command = argv if os.path.isabs(argv[0]) else (*TOOLSHED, *argv)
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    yield run
    subprocess.run([*TOOLSHED, "down", "mine"], capture_output=True)


def family(tmp_path):
    server = psutil.Process(json.loads((tmp_path / "home/servers/mine/server.json").read_text())["pid"])
    return [server, *server.children(recursive=True)]


def test_a_local_server_from_start_to_down(run, tmp_path):
    serve = ["serve", "name=mine", "tools=fake_squarer", "tools.squarer.args.loads=loads"]
    assert "mine: ready" in run(*serve)
    processes = family(tmp_path)
    listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening and all(address.endswith("127.0.0.1") for address in listening)
    assert "started earlier" in run(*serve)
    run(*SUMS, "cluster=existing", "cluster.server=mine", "-m", "pipeline.scale=1,2")
    assert len((tmp_path / "loads").read_text().splitlines()) == 1
    assert "squarer" in run("status", "mine") and "is ready on" in run("logs", "mine")
    assert "function_name: squarer.square" in run(EXPORT, "--router-name", "mine")
    run("down", "mine")
    assert not any(map(is_alive, processes))
    assert "has stopped (by `toolshed down`)" in run(*SUMS, "cluster=existing", "cluster.server=mine", code=1)


def test_a_server_that_cannot_start_says_why_and_an_idle_one_stops(run, tmp_path):
    text = run("serve", "name=mine", "tools=fake_squarer", "tools.squarer.args.broken=true", code=1)
    assert "the fake weights are corrupt" in text and "server.log" in text
    run("serve", "name=mine", "tools=fake_squarer", "idle_minutes=0.1")
    processes = family(tmp_path)
    wait_for(lambda: not any(map(is_alive, processes)), "the idle server to stop")
    assert "stopped (idle for 0.1 minutes)" in run("status", "mine", code=1)


def test_a_local_sweep_loads_its_tools_once(run, tmp_path):
    run(*SUMS, "-m", "pipeline.scale=1,2,3", "tools.squarer.args.loads=loads", "out=sweep")
    assert len((tmp_path / "loads").read_text().splitlines()) == 1
    assert sum(record["output"]["scaled"] for record in records(tmp_path / "sweep/pipeline.scale-3")) == 42


def test_toolshed_launch_holds_a_toolkit_until_it_is_terminated(run):
    with subprocess.Popen(
        [LAUNCH, "--config", "minimal", "--router-name", "mine"], stdout=subprocess.PIPE, text=True
    ) as held:
        try:
            assert "is ready: calculator" in held.stdout.readline()
            assert "function_name: calculator.add" in run(EXPORT, "--router-name", "mine")
            processes = psutil.Process(held.pid).children(recursive=True)
        finally:
            held.terminate()
    assert held.returncode == 0
    wait_for(lambda: not any(map(is_alive, processes)), "its cluster to end")


def test_a_detached_toolkit_stays_until_down(run, tmp_path):
    (tmp_path / "tools.json").write_text(
        '{"calculator": {"num_actors": 1, "timeout": 600},}', encoding="utf-16"
    )
    run(LAUNCH, "--config", "tools.json", "--router-name", "mine", "--namespace", "lab", "--detached")
    assert "calculator" in run("status", "mine")
    run("down", "mine")
    assert "No server" in run("status")
