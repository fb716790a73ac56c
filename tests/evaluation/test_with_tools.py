"""The generated benchmark, with real tools on Ray."""

import contextlib
import json
import os
import random
import signal
import threading

import pytest

from tests.evaluation.tables import evaluate, table
from toolshed.agent import ToolCall
from toolshed.datasets import Dataset
from toolshed.launch.cli import main
from toolshed.pipelines.evaluate.compare import compare

LIGHT_TOOLS = {
    "depth_estimator": {"args": {"model_id": None}, "cache_mb": 0, "merge": False, "timeout": 600},
    "vision_ops": {"cache_mb": 0, "merge": False, "timeout": 600},
}
SCENES = "data.scenes=2"
DEPTH = ToolCall("depth_estimator.estimate_depth", {"image_index": 0})


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools(LIGHT_TOOLS)


@pytest.fixture(scope="module")
def attached(toolkit):
    return "cluster=existing", f"cluster.router_name={toolkit.router_name}"


@pytest.fixture(scope="module")
def measured(attached, tmp_path_factory):
    status, run = evaluate(tmp_path_factory.mktemp("run"), SCENES, "policy=measure", *attached, script=None)
    assert status == 0
    return run


def transcript(run):
    return [
        (record["id"], record["scores"], [(call["text"], call["variables"]) for call in record["calls"]])
        for record in run.sorted_records()
    ]


def sources(run):
    return [call["source"] for call in next(run.records())["calls"]]


def test_the_benchmark_is_seeded_and_asks_every_kind_of_question(tmp_path):
    assert main(["make-benchmark", str(tmp_path / "generated.parquet"), "--scenes", "1"]) == 0
    assert main(["make-benchmark", str(tmp_path / "generated.parquet")]) != 0
    first, more = Dataset(path=tmp_path / "generated.parquet"), Dataset(scenes=2)
    assert first.fingerprints.items() < more.fingerprints.items()
    assert {one.type for one in more} >= {"depth", "relation", "vacant", "size", "pose", "grasp"}


def test_measured_depth_settles_every_depth_question(measured):
    assert (table(measured)["depth"]["n"], table(measured)["depth"]["value"]) == (4, 100)
    assert measured.summary()["tools"]["vision_ops.index_at"] == {"ok": 8}
    assert measured.summary()["health"]["unreadable"] == 0


def test_a_replay_needs_no_tools(measured, tmp_path):
    status, run = evaluate(
        tmp_path, SCENES, "policy=measure", f"pipeline.replay={measured.path}", script=None
    )
    assert status == 0 and transcript(run) == transcript(measured)
    assert run.summary()["health"]["replayed_calls"] == 12


def read_at(u, before=(DEPTH,)):
    def script(messages):
        if messages[-1].role == "tool":
            return messages[-1].text
        return [*before, ToolCall("vision_ops.index_at", {"data": "$depth_map", "u": u, "v": 0.5})]

    return script


left, right, left_of_nothing = read_at(0.25), read_at(0.75), read_at(0.25, before=())


def test_a_replay_computes_what_it_lacks_from_the_right_variables(attached, tmp_path):
    def run(name, script, *overrides):
        return evaluate(tmp_path / name, SCENES, "data.limit=1", *overrides, script=f"{__name__}:{script}")

    replay = f"pipeline.replay={run('recorded', 'left', *attached)[1].path}"
    (_, live), (status, mixed) = run("live", "right", *attached), run("mixed", "right", replay, *attached)
    assert status == 0 and sources(mixed) == ["replay", "computed"]
    assert transcript(mixed) == transcript(live)
    assert next(mixed.records())["images"] == next(live.records())["images"]

    _, undefined = run("undefined", "left_of_nothing", replay, *attached)  # the same words, but no depth map
    assert undefined.summary()["tools"] == {"vision_ops.index_at": {"bad_call": 1}}

    status, alone = run("alone", "right", replay, "pipeline.retries=0")
    assert status == 1 and "has no record of this call" in next(alone.records())["error"]


@pytest.mark.slow
def test_killing_workers_at_random_changes_no_score(toolkit, attached, tmp_path):
    settings = (SCENES, "policy=measure", "pipeline.repeats=12", "pipeline.concurrency=4", *attached)
    _, clean = evaluate(tmp_path / "clean", *settings, script=None)
    ended, kills, rng = threading.Event(), [], random.Random(0)

    def kill_busy_workers():
        while len(kills) < 6 and not ended.wait(rng.uniform(0.01, 0.1)):
            pool = toolkit.get_tool_status()[rng.choice(list(LIGHT_TOOLS))]
            if (pid := pool["replicas"][0]["pid"]) and pool["busy_actors"] and pid not in kills:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    kills.append(pid)

    killer = threading.Thread(target=kill_busy_workers)
    killer.start()
    try:
        status, battered = evaluate(tmp_path / "battered", *settings, script=None)
    finally:
        ended.set()
        killer.join()
    repeated = [call for record in battered.records() for call in record["calls"] if call["attempts"] > 1]
    assert len(kills) >= 3 and (repeated or battered.summary()["health"]["rerun"])
    assert status == 0 and transcript(battered) == transcript(clean)
    assert battered.summary()["table"] == clean.summary()["table"]


@pytest.mark.slow
def test_a_sweep_over_tools_and_policies_ends_in_one_table(ray_cluster, tmp_path, capsys):
    (tmp_path / "conf/tools").mkdir(parents=True)
    (tmp_path / "conf/tools/light.yaml").write_text(json.dumps(LIGHT_TOOLS))
    sweep = ["--multirun", "tools=none,light", "policy=guess,measure", "--config-dir", str(tmp_path / "conf")]
    assert main(["eval", *sweep, SCENES, f"out={tmp_path / 'sweep'}"]) == 0
    rows = {row["run"]: row for row in json.loads((tmp_path / "sweep/sweep.json").read_text())["runs"]}
    best = rows.pop("tools=light policy=measure")
    assert len(rows) == 3 and len({row["score"] for row in rows.values()}) == 1  # all three guess
    assert best["depth"] == 100 and best["low"] < best["score"] < best["high"]
    last_lines = capsys.readouterr().out.splitlines()[-8:]
    assert sum("tools=" in line and "policy=" in line for line in last_lines) == 4


@pytest.mark.slow
def test_reasoning_from_real_tools_beats_guessing(ray_cluster, tmp_path):
    _, guessing = evaluate(tmp_path / "a", "data.scenes=3", "policy=guess", script=None)
    status, measuring = evaluate(
        tmp_path / "b", "data.scenes=3", "policy=measure", "tools=measuring", script=None
    )
    assert status == 0 and compare(guessing, measuring)["table"][-1]["value"] > 20
