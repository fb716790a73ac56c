"""The recipe's stages as dependent jobs, with fake trainers."""

import json
import re

import pytest

from tests.dirl.conftest import CONF
from tests.dirl.fakes import lessons
from tests.slurm.bed import ON_SLURM

pytestmark = pytest.mark.slow


def test_stages_wait_for_each_other_and_resume_after_a_failure(bed):
    layout = ["cluster.nodes=2", "cluster.trainer_nodes=1", "recipe.rl.gpus=1", "recipe.sft.gpus=1"]
    settings = ["recipe.sft.ratio=[0,1]", "recipe.model=./base", "stages=[teacher,sft,rl]"]
    gates = ["recipe.sft.trainer.wait_for=go", "recipe.sft.trainer.fail_if=broken"]
    command = ["dirl", "-cd", CONF, "recipe=fake", "out=run", *ON_SLURM, *layout, *settings, *gates]
    run = bed.folder / "run"
    (bed.folder / "base").mkdir()
    (bed.folder / "base/weights.json").write_text("[]")

    (bed.folder / "broken").touch()
    text = bed.toolshed(*command).finish(1)
    assert re.search(r"Submitted: job \d+ \d+ \d+\.", text) and "fake trainer is out of memory" in text
    assert (run / "teacher/traces/summary.json").exists() and not (run / "rl").exists()

    (bed.folder / "broken").unlink()
    jobs = re.search(r"job (\d+ \d+)\.", bed.toolshed(*command, "cluster.wait=false").finish())[1]
    again = bed.toolshed(*command)
    again.until(lambda: f"Already submitted: job {jobs}." in again.text, "it found the jobs")
    (bed.folder / "go").touch()
    again.finish()

    assert lessons(run / "rl/train/model") == ["sft", "rl"]
    sft, rl = (json.loads((run / stage / "train/notes.jsonl").read_text()) for stage in ("sft", "rl"))
    assert (sft["tools"], sft["cards"]) == (None, "0")
    assert (rl["tools"], rl["cards"], rl["host"]) == (["pointer", "judge"], "0", "node1")
    bed.assert_clean()
