"""`toolshed preflight`, and its cheap part at submission. Nothing here reaches beyond loopback."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.constants
import pytest

from tests.agent.fake_apis import Say
from tests.agent.fake_server import KEY, FakeModelServer
from tests.dirl.conftest import CONF as DIRL_CONF
from toolshed._util.host.cuda import cuda_problem
from toolshed.errors import ConfigError, StartError
from toolshed.launch.config.compose import Composer
from toolshed.launch.preflight import require_ready, storage
from toolshed.launch.preflight.job import job_settings
from toolshed.launch.preflight.nodes import sum_over_cards, this_machine
from toolshed.launch.running.driver import build_pipeline
from toolshed.launch.running.sweep import RunPart
from toolshed.launch.slurm.container import folders_to_mount
from toolshed.launch.slurm.request import request_for
from toolshed.tools._vision.models import pick_device


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """No card, no key, no Slurm, an empty cache and no hub. Gives the folder that stands first on PATH."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bash").symlink_to("/bin/bash")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path / "bin"


@pytest.fixture
def old_driver(bare_machine, monkeypatch):
    """A fake nvidia-smi, of a card whose driver runs CUDA 12."""
    smi = bare_machine / "nvidia-smi"
    smi.write_text(
        '#!/bin/sh\ncase "$1" in *driver*) echo 535.104.05;; *memory*) echo 81920;; *) echo 0;; esac\n'
    )
    smi.chmod(0o755)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


@pytest.fixture
def claude(monkeypatch):
    with FakeModelServer() as server:
        server.script = [Say("OK")]
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        yield server
        server.shutdown()


def problems(text):
    """The closing list, by subject."""
    entries = re.findall(r"(?ms)^\d+\. (.*?): (.*?)(?=^\d+\. |\Z)", text)
    found = {}
    for subjects, said in entries:
        for subject in subjects.split(", "):
            found[subject] = found.get(subject, "") + said
    return found


@pytest.mark.slow
def test_the_papers_recipe_lists_all_that_a_bare_machine_lacks(toolshed, ray_cluster):
    ran = toolshed("preflight", "dirl", "recipe=paper", "out=run")
    expected = {
        "Slurm": "sbatch",
        "GPU": "no NVIDIA card.*roborefer.*recipe.sft.trainer",
        "policy": "ANTHROPIC_API_KEY",
        "recipe.teacher": "Limit what the teacher may spend",
        **{f"recipe.{stage}.data": "Name the questions" for stage in ("pointing", "teacher", "rl")},
        "data": "spacetools-eval-benchmarks",
        **{f"recipe.{stage}.trainer": "verl" for stage in ("pointing", "rl")},
        "recipe.student": "vllm is not installed",
        "recipe.model": "Qwen2.5-VL-3B",
        "roborefer": "env create roborefer.*RoboRefer-8B",
        "vlm": "env create vlm.*Molmo-7B",
        "grasp_generator": "env create grasp_generator.*GraspGenModels",
        "sam2": "sam2.1-hiera-small",
        "depth_estimator": "DepthPro",
    }
    found = problems(ran.out)
    assert ran.code == 1 and found.keys() == expected.keys(), ran.out
    assert [key for key, said in expected.items() if not re.search(said, found[key], re.DOTALL)] == []
    assert re.search(r"ok +bounding_box +compute_bbox answered", ran.out)
    assert not Path("run").exists()


def test_each_tool_is_called_alone_so_that_one_failure_hides_no_other(toolshed, ray_cluster):
    command = "preflight", "annotate", "-cn", "fake", "out=run"
    ran = toolshed(*command, "+tools.squarer.args.broken=true", "+tools.calculator={}", "data.count=-1")
    found = problems(ran.out)
    assert ran.code == 1 and found.keys() == {"pipeline", "squarer"}, ran.out
    assert "weights are corrupt" in found["squarer"] and "data.count is negative" in found["pipeline"]
    assert re.search(r"ok +calculator +add answered", ran.out)
    ready = toolshed(*command, "tools=none")
    assert (ready.code, ready.out.splitlines()[-1]) == (0, "0 problem(s) found.")


def test_a_bad_key_does_not_hide_a_missing_table(toolshed):
    ran = toolshed(
        "preflight", "eval", "policy=anthropic", "tools=none", "data=table", "data.path=absent.csv"
    )
    assert "ANTHROPIC_API_KEY" in problems(ran.out)["policy"] and "absent.csv" in problems(ran.out)["data"]
    assert "<redacted>" not in ran.out  # the advice must not look like a key


def test_submitting_tries_the_key_the_environments_and_the_weights(toolshed, claude, capsys):
    recipe = "+tools.squarer.env_recipe={commands: [\"python -c 'import absent_module'\"]}"
    lines = [
        "cluster=slurm",
        "policy=anthropic",
        "out=run",
        "+tools.sam2={args: {model_id: ./absent}}",
        recipe,
    ]
    settings = Composer("fake").compose(lines)
    require_ready(settings)  # as for a dry run
    assert not claude.times
    claude.troubles = [(404, "model: claude-sonnet-5-5")]
    with pytest.raises(ConfigError, match="3 reason") as raised:
        require_ready(settings, submitting=True)
    found = problems(str(raised.value))
    assert "retired" in found["policy"] and "./absent" in found["sam2"]
    assert re.search("absent_module.*toolshed env create squarer", found["squarer"])

    claude.troubles = [503] * 2  # the job's nodes may fare better than this host
    require_ready(Composer("fake").compose(lines[:3]), submitting=True)
    assert "warning: policy" in capsys.readouterr().err


def test_a_retired_teacher_stops_the_recipe_before_its_first_stage(toolshed, claude):
    claude.troubles = [(404, "model: claude-sonnet-4-5")]
    teacher = "++policy._target_=toolshed.agent.providers.anthropic_messages.AnthropicProvider"
    lines = [
        teacher,
        "~policy.wrong_every",
        "++policy.model=claude-sonnet-4-5",
        "recipe.teacher.max_tokens=9",
    ]
    recipe = build_pipeline(Composer("dirl", [str(DIRL_CONF)]).compose(["recipe=fake", "out=run", *lines]))
    with pytest.raises(ConfigError, match=r"may be retired.*claude-sonnet-5-5"):
        recipe.run(None)
    assert not Path("run/pointing").exists()


def test_the_job_asks_for_the_least_that_proves_the_long_one(toolshed):
    lines = ["recipe=paper", "out=run", "cluster.nodes=4", "cluster.account=lab"]
    asked = request_for(job_settings(Composer("dirl").compose(lines)), "preflight").parameters
    assert (asked["nodes"], asked["additional_parameters"]["gres"], asked["time"]) == (2, "gpu:2", 30)
    assert (asked["account"], asked["mem"]) == ("lab", "65536M")


def test_in_a_container_the_job_can_write_where_the_long_one_will(toolshed):
    settings = Composer("fake").compose(["cluster=slurm", "cluster.container=ubuntu", "out=/scratch/me/run"])
    long, short = RunPart("", settings), RunPart("", job_settings(settings))
    assert Path("/scratch/me") in folders_to_mount(short.out, [short]) - folders_to_mount(long.out, [long])


@pytest.mark.parametrize(
    ("line", "cards"), [("policy.device=cuda", 1), ("policy.max_tokens=9", 1), ("policy.device=cpu", 0)]
)
@pytest.mark.parametrize("command", ["eval", "annotate"])
def test_a_local_policy_asks_slurm_for_a_card(toolshed, command, line, cards):
    data = "data=generated" if command == "eval" else "data.path=photos"
    settings = Composer(command).compose(
        ["cluster=slurm", "policy=local", "tools=none", "out=run", data, line]
    )
    assert f"with {cards} GPU(s)" in request_for(settings, "job").summary


def test_a_model_with_a_missing_shard_is_not_in_the_cache(tmp_path):
    folder = tmp_path / "hub/models--lab--net/snapshots/abc"
    folder.mkdir(parents=True)
    (folder / "model.safetensors.index.json").write_text(
        '{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}'
    )
    (folder / "1.safetensors").write_bytes(bytes(10))
    weights = storage.Weights(offline=True, must_reach=True)
    assert "toolshed download --model lab/net" in weights.find("tool", "lab/net").seen
    (folder / "2.safetensors").write_bytes(bytes(5))
    assert (weights.find("tool", "lab/net").verdict, weights.sizes) == ("ok", {"lab/net": 15})


def test_checkpoints_must_fit_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(storage.shutil, "disk_usage", lambda _: SimpleNamespace(free=300 * 2**30))
    assert storage.disk(tmp_path / "run", 7 * 2**30, 1, thorough=True).verdict == "ok"
    assert "about 392.0 GB" in str(refused := storage.disk(tmp_path / "run", 7 * 2**30, 3, thorough=True))
    assert refused.failed


@pytest.mark.parametrize(
    ("built", "said"),
    [
        ("13.0", r"CUDA 13\.0.*driver 580 or newer.*535\.104\.05.*built for CUDA 12"),
        (None, "built without CUDA.*535"),
        ("12.4", "535.104.05: busy.*CUDA_VISIBLE_DEVICES"),
    ],
)
def test_the_reason_names_the_driver_and_the_fix(old_driver, built, said):
    def init():
        raise RuntimeError("busy")

    cuda = SimpleNamespace(is_available=lambda: False, init=init)
    assert re.search(
        said, cuda_problem(SimpleNamespace(cuda=cuda, version=SimpleNamespace(cuda=built), __version__="2"))
    )


def test_a_granted_card_that_cannot_be_used_is_an_error_unless_the_cpu_is_named(old_driver, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for device in (None, "cuda"):
        with pytest.raises(ConfigError, match=r"given a GPU.*535\.104\.05.*device: cpu"):
            pick_device(device)
    assert pick_device("cpu") == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert pick_device() == "cpu"


@pytest.mark.slow
def test_the_doctor_and_a_worker_refuse_such_a_card(toolshed, old_driver, ray_cluster, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "63")  # so that it fails on a machine with cards too
    Path("own_tool.py").write_text("import torch\nfrom toolshed.tools.greeting import GreetingTool as Own\n")
    Path("own.yaml").write_text("own: {import_path: 'own_tool:Own', env_vars: {CUDA_VISIBLE_DEVICES: '63'}}")
    monkeypatch.syspath_prepend(Path.cwd())
    ran = toolshed("doctor", "--config", "own.yaml")
    assert ran.code == 1 and re.search(r"FAIL +GPU .*535\.104\.05", ran.out), ran.out
    assert re.search(r"(?s)FAIL +tools .*given a GPU", ran.out), ran.out


@pytest.mark.slow
def test_the_sum_over_cards_runs_between_processes(bare_machine, monkeypatch):
    """With Gloo in place of NCCL, which needs cards."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert "2 process(es)" in sum_over_cards(sys.executable, this_machine(), 2, "gloo")
    stuck = bare_machine / "python"
    stuck.write_text('#!/bin/sh\n[ "$RANK" = 0 ] && exec /bin/sleep 500\necho NCCL WARN no route; exit 1\n')
    stuck.chmod(0o755)
    with pytest.raises(StartError, match=r"(?s)failed.*no route"):
        sum_over_cards(str(stuck), this_machine(), 2)
