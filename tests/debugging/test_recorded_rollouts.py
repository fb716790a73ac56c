"""`export-sft`, `replay` and `--pass-rate` on the records of a trainer."""

import asyncio
import json

import numpy as np
import pytest

from tests.evaluation.tables import letters
from tests.integration.scripts import call, photo
from toolshed.agent import Message
from toolshed.formats import marked_text
from toolshed.geometry import Camera
from toolshed.images import attach_depth
from toolshed.integration._problem import Problem
from toolshed.integration._rollouts import Rollouts
from toolshed.launch.cli import main
from toolshed.records import RunFolder
from toolshed.runtime.local import LocalToolkit

CROP = call("vision_ops.point_crop", image_index=0, points=[[0, 0], [1, 1]])
DEPTH = call("depth_estimator.estimate_depth", image_index=0)


@pytest.fixture
def record(tmp_path):
    """Records one right rollout into `run`, and gives the system text that its model was shown."""

    async def play(rollout):
        (_, system), *_ = await rollout.opening()
        await rollout.reply_to(CROP + DEPTH)
        await rollout.reply_to("<answer>Yes</answer>")
        return marked_text(system)

    def one(red=9, **fields):
        camera = Camera(fx=200, fy=200, cx=100, cy=75, width=200, height=150)
        image = attach_depth(photo(red), np.full((150, 200), 2.0), camera)
        problem = Problem([Message("user", "<image>Is it red?", [image])], "Yes", **fields)
        return asyncio.run(rollouts.run(problem, play))[1]

    with LocalToolkit({"vision_ops": {}, "depth_estimator": {"args": {"model_id": None}}}) as toolkit:
        rollouts = Rollouts.of(toolkit, out=tmp_path / "run")
        yield one
        rollouts.close()


def exported(folder, *options):
    assert main(["export-sft", str(folder / "run"), str(folder / "sft"), *options]) == 0
    return json.loads((folder / "sft/data/train.json").read_text())


def test_validation_is_left_out_and_a_question_counts_once_over_all_steps(record, tmp_path, capsys):
    record(step=1, group="a")
    record(step=2, group="b")
    record(red=10, step=2, group="c")
    record(red=11, step=2, group="d", about={"validation": True})
    assert [one["task_id"][:3] for one in exported(tmp_path, "--per-question", "1")] == ["1/a", "2/c"]
    assert "1 left out: it is a validation rollout" in capsys.readouterr().out


@pytest.mark.parametrize("selection", [[], ["vision_ops.index_at"]])
def test_a_rows_own_functions_are_exported_and_replayed(selection, record, tmp_path):
    system = record(extra={"tool_selection": selection})
    [example] = exported(tmp_path)
    assert example["system"] == system and ("point_crop" in system) == (not selection)
    [saved] = RunFolder(tmp_path / "run").records()
    assert {one["outcome"] for one in saved["calls"]} == {"bad_call" if selection else "ok"}
    assert main(["replay", str(tmp_path / "run"), saved["id"]]) == 0


def test_pass_rate_refuses_them(record, tmp_path, capsys):
    record()
    files = [str(letters(tmp_path / "q.jsonl", 1)), str(tmp_path / "rl.parquet")]
    assert main(["make-rl-data", *files, "--run", str(tmp_path / "run")]) == 2
    assert "a `toolshed eval` run" in capsys.readouterr().err
