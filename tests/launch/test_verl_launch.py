"""What Toolshed hands to verl, and what it does with verl's checkpoints. None of this needs verl."""

import contextlib
import re
import shlex
import subprocess
import venv
from pathlib import Path

import pytest

from tests.dirl.test_paper import paper as paper
from tests.dirl.test_paper import program
from tests.integration.environments import python_of
from toolshed.errors import ConfigError, StartError
from toolshed.integration import verl_launch
from toolshed.integration.verl_launch._checkpoints import Checkpoints
from toolshed.integration.verl_launch._overrides import last_value, ray_cpus
from toolshed.integration.verl_launch._process import environment_for
from toolshed.tools_yaml import verl_overrides
from toolshed.tracing import TracingSettings


def manuals_overrides():
    manual = (Path(__file__).parents[2] / "docs/verl.md").read_text()
    return shlex.split(re.search(r"(?s)verl\.trainer\.main_ppo(.*?)```", manual)[1].replace("\\\n", " "))


def test_the_manuals_command_has_all_that_the_tools_need():
    assert set(verl_overrides("/shared/tools.yaml")) <= set(manuals_overrides())


def test_a_dry_run_prints_verls_command_and_only_verl_gets_both_trainer_nodes(paper, tmp_path):
    python = program("fake-python", 'printf "%s\\n" "$@"')
    layout = ["cluster.nodes=3", "cluster.trainer_nodes=2", "recipe.teacher.max_tokens=1000"]
    ran = paper("--dry-run", f"recipe.rl.trainer.python={python}", *layout, "tracing.name='it $is \"mine\"'")
    assert ran.code == 0, ran.err
    assert re.findall(r"--nodes=(\d)", ran.out) == ["3", "1", "1", "3", "2"]
    assert len(re.findall(r"#SBATCH --mem=\d+M", ran.out)) == 5

    printed = re.search(r"(?s)The trainer of rl runs:\n(.*?[^\\])\n", ran.out)[1]
    given = subprocess.check_output(re.sub(r"(?m)^# ", "", printed), shell=True, text=True).splitlines()
    assert given[:2] == ["-m", verl_launch.__name__]
    expected = {
        "trainer.nnodes": 2,
        "trainer.n_gpus_per_node": 8,
        "data.train_batch_size": 64,
        "data.train_files": f"{tmp_path}/run/rl/data/train.parquet",
        "actor_rollout_ref.model.path": "MODEL_OF_SFT",
        "actor_rollout_ref.rollout.multi_turn.tool_config_path": f"{tmp_path}/run/rl/train/tools.yaml",
        "ray_kwargs.ray_init.address": None,
    }
    assert {key: last_value(given, key) for key in expected} == expected
    assert 'it $is "mine"' in last_value(given, "trainer.experiment_name")


def test_the_check_names_all_that_an_empty_environment_lacks(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path, symlinks=True)
    with pytest.raises(
        ConfigError, match=r"verl, toolshed, .*transfer_queue, .*vllm, flash_attn\. .*TransferQueue"
    ):
        verl_launch.check_train(python=str(tmp_path / "bin/python"))


def test_verl_gets_one_list_of_cards(monkeypatch):
    def lists():
        return sorted(name for name in environment_for("python", TracingSettings()) if "VISIBLE_DEV" in name)

    for vendor in ("CUDA", "HIP", "ROCR"):
        monkeypatch.setenv(f"{vendor}_VISIBLE_DEVICES", "0,1")
    monkeypatch.delenv("NVIDIA_VISIBLE_DEVICES", raising=False)
    assert lists() == ["CUDA_VISIBLE_DEVICES"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert lists() == ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]


@pytest.mark.parametrize(("overrides", "switch"), [([], 0), (["++ray_kwargs.ray_init.address=auto"], 1)])
def test_verl_on_one_node_keeps_to_loopback(overrides, switch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("toolshed.integration._sharing.shared", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")  # as in a job that also has a tool node
    python = program("fake-python", 'echo "switch $RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"; exit 1')
    fixed = {"toolkit": None, "functions": [], "limits": {}, "seed": 0, "tracing": {}, "gpus": 1}
    with pytest.raises(StartError, match=f"switch {switch}"):
        verl_launch.train(
            model="m", data=tmp_path, out=tmp_path / "out", python=str(python), overrides=overrides, **fixed
        )


def test_ray_is_told_of_the_cpus_that_verl_reserves():
    assert ray_cpus(1, []) == 19
    assert ray_cpus(8, ["transfer_queue.backend.SimpleStorage.num_data_storage_units=32"]) == 64
    assert ray_cpus(8, ["++ray_kwargs.ray_init.num_cpus=50"]) == 50


@pytest.mark.parametrize(
    ("kept", "before", "after"),
    [("2", [90, 100, 110], [100, 110]), ("null", [10, 20, 90, 100, 110], [10, 20, 90, 100, 110])],
)
def test_checkpoints_of_earlier_attempts_count_towards_verls_limit(kept, before, after, tmp_path):
    def saved(role):
        return sorted(int(path.parent.name.rpartition("_")[2]) for path in tmp_path.glob(f"*_*0/{role}"))

    for step in (10, 20, 90, 100, 110, "best"):  # 110 was cut off, so verl's file still names 100
        for role in ("actor", "critic"):
            (tmp_path / f"global_step_{step}" / role).mkdir(parents=True)
    newest = tmp_path / "latest_checkpointed_iteration.txt"
    newest.write_text("100")
    limits = ["trainer.max_actor_ckpt_to_keep=1", f"trainer.max_actor_ckpt_to_keep={kept}"]
    with Checkpoints([f"trainer.default_local_dir='{tmp_path}'", *limits]).pruning():
        assert saved("actor") == before
        newest.write_text("110")
    assert saved("actor") == after
    assert len(saved("critic")) == 5 and (tmp_path / "global_step_best/actor").exists()


@pytest.mark.slow
def test_verl_knows_every_key_of_the_manuals_command():
    with pytest.raises(ConfigError) as refusal:  # the tests' verl has no GPU packages
        verl_launch.check_train(python=str(python_of("verl")), overrides=manuals_overrides())
    assert "python: It cannot import vllm, flash_attn. Install vllm, flash-attn there." in str(refusal.value)
