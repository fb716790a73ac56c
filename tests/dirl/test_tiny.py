"""`recipe=tiny`: its task, and a shortened run. `benchmarks/dirl_tiny.py` measures the full one."""

import json
from pathlib import Path

import pytest

from toolshed.agent import Message, ToolCall
from toolshed.datasets import Dataset
from toolshed.errors import ConfigError
from toolshed.pipelines.dirl.tiny import Teacher, write_questions
from toolshed.records import RunFolder

CHAIN = ["pointer.detect_one", "depth_estimator.estimate_depth", "vision_ops.index_at"]
SHORT = {
    "recipe.pointing.trainer.settings.max_steps": 2,
    "recipe.pointing.data.count": 32,
    "recipe.rl.trainer.settings.max_steps": 3,
    "recipe.rl.data.count": 32,
    "data.count": 48,
}


def test_no_two_splits_or_seeds_share_a_scene(tmp_path):
    def scenes(split, seed):
        path = write_questions(out=tmp_path / str(seed), kind="distance", split=split, count=20, seed=seed)
        return {question.pictures[0].source for question in Dataset(path=path)}

    assert scenes("rl", 0) == scenes("rl", 0)
    assert len(scenes("rl", 0) | scenes("held_out", 0) | scenes("rl", 1)) == 60
    with pytest.raises(ConfigError, match="Did you mean 'distance'"):
        write_questions(out=tmp_path, kind="distanse", split="rl", count=1)


async def test_the_teacher_needs_only_the_question_and_the_replies():
    async def after(*replies):
        said = [Message("user", "How far away is the red square? (A) 1 m (B) 2 m")]
        said += [Message("tool", text, outcome="ok") for text in replies]
        return await Teacher().generate(said, [], {})

    found = ("It is at (0.3, 0.9).", "The mean depth is 1.00.")
    (call,) = (await after(*found)).tool_calls
    assert isinstance(call, ToolCall) and call.arguments == {"data": "$depth_map", "u": 0.3, "v": 0.9}
    assert (await after(*found, "The value at (0.3, 0.9) is 2.0.")).text == "<answer>B</answer>"
    assert (await after(*found, "The value at (0.3, 0.9) is 1.0.")).text == "<answer>A</answer>"


@pytest.mark.slow
def test_a_shortened_run_trains_at_every_stage_with_live_tools(toolshed, ray_cluster):
    from safetensors.torch import load_file

    def moved(before, after):
        old, new = (load_file(folder / "model.safetensors") for folder in (before, after))
        return any(not old[name].equal(new[name]) for name in old)

    def curve(stage, key):
        return [json.loads(line)[key] for line in (run / stage / "train/metrics.jsonl").open()]

    def chains(folder):
        records = RunFolder(run / folder).records()
        return {tuple(call["name"] for call in r["calls"] if call["outcome"] == "ok") for r in records}

    run = Path("run")
    ran = toolshed("dirl", "recipe=tiny", f"out={run}", *(f"{key}={value}" for key, value in SHORT.items()))
    assert ran.code == 0, ran.err
    steps = json.loads((run / "summary.json").read_text())["steps"]
    assert steps["teacher/traces"]["good"] == steps["teacher/traces"]["asked"]
    assert steps["sft"]["teacher"] == pytest.approx(3 * steps["sft"]["pointing"], abs=1)
    assert steps["sft"]["schema_hash"] == steps["rl"]["schema_hash"] != steps["pointing"]["schema_hash"]

    (base,) = run.glob("inputs/model-*")
    pointing, sft, rl = (run / stage / "train/model" for stage in ("pointing", "sft", "rl"))
    assert moved(base, pointing) and moved(base, sft) and moved(sft, rl)
    assert max(curve("pointing", "grad_norm")) > 0 and max(curve("rl", "grad_norm")) > 0
    assert curve("sft", "loss")[-1] < curve("sft", "loss")[0] / 4

    assert {name for chain in chains("pointing/train/rollouts") for name in chain} == {CHAIN[0]}
    assert chains("teacher/traces") == {tuple(CHAIN)}
    assert tuple(CHAIN) in chains("rl/train/rollouts") & chains("eval/rl")
