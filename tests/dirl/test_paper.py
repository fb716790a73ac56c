"""`recipe=paper`: its jobs, and what verl makes of its overrides."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.dirl import fakes
from tests.integration.environments import python_of


def program(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    return Path(name).absolute()


@pytest.fixture
def paper(toolshed, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    Path("questions").mkdir()
    fakes.questions(Path("questions"), 2)
    data = [f"recipe.{stage}.data.path=questions" for stage in ("pointing", "teacher", "rl")]
    return lambda *argv: toolshed(
        "dirl", "recipe=paper", "out=run", "data=table", "data.path=questions", *data, *argv
    )


def test_each_stage_is_a_job_with_the_nodes_and_tools_that_it_uses(paper):
    python = f"recipe.rl.trainer.python={program('fake-python', 'true')}"
    assert "Limit what the teacher may spend" in paper(python, "--dry-run").err
    ran = paper(python, "recipe.teacher.max_tokens=1000", "--dry-run")
    assert ran.code == 0, ran.err
    jobs = [
        (
            re.search(r"job-name=toolshed-dirl-(\w+)", script)[1],
            re.findall(r"afterok:JOB_OF_(\w+)", script),
            re.search(r"# (\d) node\(s\) with (\d) GPU", script).groups(),
            len(set(re.findall(r"(\w+) \d+ GB [+=]", script))),
        )
        for script in ran.out.split("#!/bin/bash")[1:]
    ]
    assert jobs == [
        ("pointing", [], ("2", "8"), 1),
        ("teacher", ["POINTING"], ("1", "8"), 5),
        ("sft", ["TEACHER"], ("1", "1"), 0),
        ("rl", ["SFT"], ("2", "8"), 5),
        ("eval", ["RL"], ("2", "8"), 5),
    ]
    sft = ran.out.split("#!/bin/bash")[3]
    assert "--cpus-per-task=8\n" in sft and "--mem=61440M" in sft  # an eighth of a node


@pytest.fixture
def stage_4(paper, on_fakes, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7,8")
    Path("model").mkdir()
    fixed = ("stages=rl", "recipe.rl.model=./model", *on_fakes)
    return lambda python, *argv: paper(*fixed, f"recipe.rl.trainer.python={python}", *argv)


@pytest.mark.slow
def test_a_verl_that_fails_or_saves_nothing_is_reported(stage_4):
    crashed = stage_4(program("crashes", '[ "$1" = -P ] || { echo CUDA out of memory; exit 3; }'))
    assert crashed.code == 1 and re.search(r"(?s)status 3.*verl\.log.*out of memory", crashed.err)
    assert "verl left no model" in stage_4(program("idles", "true")).err
    assert not Path("run/rl/train/token").exists()


@pytest.mark.slow
def test_verl_accepts_the_overrides_and_the_data(stage_4):
    from tests.vision.tiny_models import build

    build("qwen2_5_vl", Path("model"))
    verl, probe = (
        shlex.quote(str(p)) for p in (python_of("verl"), Path(__file__).with_name("verl_probe.py"))
    )
    lacking = stage_4(python_of("verl")).err
    assert "cannot import vllm, flash_attn." in lacking
    assert "Uninstall trl there" in lacking  # it sees the test environment's
    Path("no-trl").mkdir()
    Path("no-trl/sitecustomize.py").write_text("import sys; sys.modules['trl'] = None")
    hide = f"export PYTHONPATH={shlex.quote(str(Path('no-trl').absolute()))}"
    Path("for-the-check/vllm").mkdir(parents=True)  # it looks for the module, and the probe needs none
    check = f'PYTHONPATH=$PYTHONPATH:for-the-check exec {verl} "$@"'
    python = program("probing", f'{hide}\n[ "$1" = -m ] && exec {verl} {probe} "$@"\n{check}')

    wrong = stage_4(python, "+recipe.rl.trainer.settings.data.batch=1")
    assert wrong.code == 2 and "Could not override 'data.batch'" in wrong.err
    on_a_cpu = "+actor_rollout_ref.model.override_config.attn_implementation=sdpa"
    ran = stage_4(python, f"recipe.rl.trainer.overrides=['{on_a_cpu}']")
    assert ran.code == 0, ran.err
    assert "All configuration checks passed" in Path("run/rl/train/verl.log").read_text()
    assert json.loads(Path("seen.json").read_text()) == {
        "ray": "local",
        "cards": "1,2,3,4,5,6,7,8",
        "batch": [64, 5, 64],
        "actor": [1e-6, 0.01, True, True],
        "frozen": ["visual"],
        "trained": ["language_model", "weight"],
        "parts": ["image", "text"],
        "tools": ["judge.is_left", "pointer.find", "pointer.width"],
    }
    assert Path("run/rl/train/checkpoints/global_step_1/actor/huggingface/toolshed.json").exists()
