"""What is asked of Slurm, seen through dry runs. They need no Slurm."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolshed.errors import ConfigError
from toolshed.launch.commands.download import spare_weights
from toolshed.runtime.cluster.slurm import minutes


@pytest.fixture
def dry(sums):
    return lambda *overrides: sums("--dry-run", "cluster=slurm", *overrides)


def options(script):
    return dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)$", script, re.MULTILINE))


def test_the_defaults_name_no_account_partition_or_gpu(dry, tmp_path):
    ran = dry()
    assert ran.code == 0 and "No tool needs a GPU." in ran.out
    assert not {"account", "partition", "qos", "gres", "wckey", "array"} & set(options(ran.out))
    assert not list(tmp_path.iterdir())


def test_options_pass_through(dry):
    given = {
        "account": "007",
        "partition": "gpu",
        "qos": "high",
        "constraint": "a100|h100",
        "time": "1-02:00",
    }
    ran = dry(
        *(f"cluster.{key}={value}" for key, value in given.items()),
        "cluster.mem_gb=1.5",
        "cluster.job_name=mine",
        "cluster.sbatch.mail-type=END",
        "cluster.sbatch.exclusive=true",
        "cluster.setup=['module load cuda','export HF_TOKEN=$(cat ~/token)']",
    )
    expected = given | {
        "constraint": "'a100|h100'",
        "time": "1560",
        "mem": "1536M",
        "job-name": "mine",
        "mail-type": "END",
        "exclusive": "",
    }
    assert options(ran.out).items() >= expected.items()
    assert "\nmodule load cuda\nexport HF_TOKEN=$(cat ~/token)\n" in ran.out


@pytest.mark.parametrize(
    ("overrides", "gres"),
    [
        ("", "gpu:2"),
        ("cluster.nodes=2", "gpu:1"),
        ("pipeline.gpus=2", "gpu:4"),
        ("pipeline.gpus=2 cluster.nodes=2", "gpu:2"),
        ("tools.squarer.gpu_memory_gb=30 cluster.gpu_memory_gb=40", "gpu:4"),
        ("cluster.gpu_type=a100", "gpu:a100:2"),
        ("cluster.sbatch.gres=gpu:v100:3", "gpu:v100:3"),
        ("cluster.sbatch.gres=scratch:1", "gpu:2,scratch:1"),
    ],
)
def test_only_the_gpus_that_are_needed_are_asked_for(overrides, gres, dry):
    ran = dry("tools.squarer.num_actors=4", "tools.squarer.resources.num_gpus=0.5", *overrides.split())
    assert options(ran.out)["gres"] == gres


def test_the_papers_layout_keeps_tools_off_the_trainers_node(toolshed):
    ran = toolshed("serve", "--dry-run", "cluster=paper", "tools=vision_full")
    assert (options(ran.out)["nodes"], options(ran.out)["gres"]) == ("2", "gpu:8")
    assert "node 1, card 0: " in ran.out and "node 0, card" not in ran.out


def test_runs_that_ask_for_the_same_share_an_array(dry):
    ran = dry(
        "-m", "pipeline.scale=1,2,3", "pipeline.gpus=0,1", "shard.count=2", "cluster.array_parallelism=4"
    )
    assert re.findall(r"--array=(\S+)", ran.out) == ["0-5%4", "0-5%4"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["tools.squarer.num_actors=9", "tools.squarer.resources.num_gpus=1"], "do not fit the GPUs"),
        (["cluster.nodes=0"], "cluster.nodes=0: it should be greater than 0"),
        (["cluster.trainer_nodes=1"], "no node for the tools"),
        (["~tools", "cluster.nodes=2"], "uses one node"),
        (["pipeline.gpus=2", "cluster.gpus_per_node=1"], "needs 2 GPU(s) of its own"),
        (["cluster.time=4h"], "HOURS:MM:SS"),
        (["cluster.sbatch.ntasks=4"], "Use cluster.nodes"),
        (["cluster.sbatch.comment='a\nrm x'"], "one line of text"),
        (["cluster.setup=['export HF_TOKEN=hf_abcdef']"], "secret in the sbatch script"),
        (["cluster.tmp_dir=/a/very/long/path/for/sockets/to/be/in"], "at most 26 bytes"),
        (["out=100%"], "without %"),
        (["out=/dev/null/run"], "Cannot write to"),
        (["cluster.server=nobody"], "Unknown server 'nobody'"),
        (["tools=demo", "tools.sam2.args.model_id=no/such", "cluster.offline=true"], "no/such"),
    ],
)
def test_a_request_that_cannot_work_is_refused(overrides, message, dry):
    ran = dry(*overrides)
    assert ran.code == 2 and message in ran.err and "hf_abcdef" not in ran.err


def test_without_slurm_the_error_says_so(sums, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "sbatch is not on the PATH" in sums("cluster=slurm").err


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 30), st.integers(1, 23), st.integers(1, 59), st.integers(0, 59))
def test_every_form_of_time_limit(days, hours, mins, seconds):
    up = seconds > 0
    assert minutes(f"{mins}") == mins
    assert minutes(f"{mins}:{seconds:02}") == mins + up
    assert minutes(f"{hours}:{mins:02}:{seconds:02}") == hours * 60 + mins + up
    assert minutes(f"{days}-{hours}") == (days * 24 + hours) * 60
    assert minutes(f"{days}-{hours}:{mins}") == (days * 24 + hours) * 60 + mins
    assert minutes(f"{days}-{hours}:{mins}:{seconds}") == (days * 24 + hours) * 60 + mins + up
    with pytest.raises(ConfigError):
        minutes(f"{days}-{hours}:{mins}:{seconds}:0")


def test_download_lists_the_models_and_leaves_out_spare_weights(toolshed):
    listed = toolshed("download", "--list", "tools=demo", "--model", "my/policy").out.split()
    assert listed == ["facebook/detr-resnet-50", "facebook/sam2.1-hiera-tiny", "my/policy"]
    assert spare_weights(["model.safetensors", "model.bin", "config.json", "head/model.bin"]) == ["model.bin"]


def test_a_pipeline_gets_the_last_cards_of_this_machine(sums, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    assert sums("~tools", "pipeline.gpus=2", "out=run").code == 0
    assert '"cards":["5","6"]' in (tmp_path / "run/records.jsonl").read_text()
    assert "needs 4 GPU(s) of its own, and 3 are visible" in sums("~tools", "pipeline.gpus=4").err
