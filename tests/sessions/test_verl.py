"""In verl's real loop, each rollout has a simulator and a kernel of its own, and leaves neither behind."""

import json
import subprocess

import psutil
import pytest

from tests.integration.environments import ROOT, python_of, variables
from tests.integration.scripts import write_tools
from tests.runtime.fake_tools import wait_until
from toolshed.integration._sharing import shared
from toolshed.records import RunFolder
from toolshed.sim import make_scene

pytestmark = pytest.mark.slow

SETTINGS = {"interface": "code", "task": "toolshed.sim.tasks:reward"}
LEASE = {"timeout": 300, "sessions": {"lease": 15}}
TOOLS = {
    "robot": LEASE | {"import_path": "tests.sessions.counted:CountedRobot", "args": {"size": [112, 84]}},
    "code_executor": LEASE | {"args": {"persistent": True, "timeout": 60}},
}


def task(seed, asked, grasped):
    scene = make_scene(seed, (112, 84))
    pose = scene.true_grasp(grasped).pose.round(4).tolist()
    return f"Grasp at {pose}.", f"hold {scene.objects[asked].name}", {"scene_seed": seed}


def left(toolkit):
    """The numbers of simulators and of kernels, from the workers' own threads and processes."""
    (worker,) = toolkit.get_tool_status()["code_executor"]["replicas"]
    (bubblewrap,) = psutil.Process(worker["pid"]).children()
    (forkserver,) = bubblewrap.children()
    return toolkit.get_per_actor_stats("robot")[0]["simulators"], len(forkserver.children())


def heard(client, log):
    said = next((line for line in client.stdout if line.startswith("SAYS ")), None)
    assert said, log.read_text()[-10_000:]
    return json.loads(said.removeprefix("SAYS "))


def test_each_rollout_has_its_own_simulator_and_kernel_and_leaves_none(
    start_tools_once, ray_cluster, tmp_path
):
    toolkit, log = start_tools_once(TOOLS), tmp_path / "client.log"
    tasks = [task(1, asked=0, grasped=0), task(2, asked=2, grasped=0)]
    command = [python_of("verl"), "-m", "tests.sessions.verl_client", tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with shared(toolkit, tmp_path / "http", **SETTINGS) as over_http, log.open("w") as errors:
        files = [str(write_tools(tmp_path / "tools.yaml", toolkit, **SETTINGS)), str(over_http)]
        (tmp_path / "given.json").write_text(json.dumps({"tasks": tasks, "files": files}))
        environment = variables() | {"RAY_ADDRESS": ray_cluster}
        with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=errors, **pipes) as client:
            try:
                assert heard(client, log) == {"rewards": [[1, 1, 0, 0]] * 2, "captured": 2}
                for run in ("run0", "run1"):
                    records = list(RunFolder(tmp_path / run).records())
                    assert sorted(record["output"]["answer"] for record in records) == ["1", "2", "3", "4"]
                    ends = [record["sessions"]["robot"] for record in records]
                    assert sorted(end["held"] for end in ends) == ["red cylinder"] * 2 + ["white box"] * 2
                    assert [end["motions"] for end in ends] == [1] * 4
                wait_until(lambda: left(toolkit) == (0, 0))
                print(file=client.stdin, flush=True)
                assert heard(client, log) == {"stuck": True} and left(toolkit) == (8, 8)
            finally:
                client.kill()
        wait_until(lambda: left(toolkit) == (0, 0))
        assert not any(status["sessions"] for status in toolkit.get_tool_status().values())
