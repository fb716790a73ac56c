"""The recipe's stages as dependent jobs, with fake trainers and with verl's own driver."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.dirl.conftest import CONF
from tests.dirl.fakes import lessons
from tests.integration.environments import python_of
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


def test_verls_driver_sees_two_trainer_nodes_on_the_chosen_interface(bed):
    """The third node has the tools, which each of verl's workers reaches."""
    assert "ROCR_VISIBLE_DEVICES=0" in bed.on("login", "srun", "--gres=gpu:1", "env")  # Slurm's default
    verl, driver = (
        shlex.quote(str(p)) for p in (python_of("verl"), Path(__file__).with_name("verl_driver.py"))
    )
    python = bed.folder / "python"
    python.write_text(
        f'#!/bin/sh\ncase "$2" in *_check.py) exit ;; *verl_launch) exec {verl} {driver} "$@" ;; esac\n'
        f'exec {verl} "$@"\n'
    )
    python.chmod(0o755)
    (bed.folder / "base").mkdir()
    layout = ["cluster.partition=wide", "cluster.nodes=3", "cluster.trainer_nodes=2", "cluster.interface=ib0"]
    command = ["dirl", "-cd", CONF, "-cd", Path(__file__).with_name("conf"), "recipe=on_verl", "out=run"]
    command += [*ON_SLURM, *layout, "cluster.cpus_per_node=2", f"recipe.rl.trainer.python={python}"]
    bed.toolshed(*command, RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0").finish()

    seen = json.loads((bed.folder / "seen.json").read_text())
    assert seen["nodes"] == ["node1", "node2"]
    alike = {"prefix": "verl", "cards": ["0", None], "nccl": "=ib0", "functions": 3}
    workers = sorted(seen["workers"], key=lambda worker: worker["host"])
    assert workers == [{"host": f"node{n}", "address": f"10.78.0.1{n}", **alike} for n in (1, 2)]
    bed.assert_clean()
