"""Containers, srun's arguments, arrays and memory, seen through dry runs. They need no Slurm."""

import re
import shlex
import subprocess

import pytest

from tests.dirl.test_paper import program
from tests.launch.test_requests import dry as dry
from tests.launch.test_requests import options
from toolshed.runtime.cluster.slurm import max_array_size


def srun_words(script):
    """What follows Toolshed's own arguments of srun."""
    words = shlex.split(re.search(r"(?m)^srun .*", script)[0])
    return words[words.index("--wait=0") + 1 :]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A working folder whose outputs lead to another disk, beside a model cache."""
    for name in ("my work", "scratch", "hub"):
        (tmp_path / name).mkdir()
    (tmp_path / "my work/outputs").symlink_to(tmp_path / "scratch")
    monkeypatch.chdir(tmp_path / "my work")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    return tmp_path


def test_pyxis_gets_the_image_and_every_folder_that_the_job_uses(dry, site):
    ran = dry(
        "cluster.container=nvcr.io#nvidia/pytorch:25.01-py3",
        "cluster.container_mounts=[/lustre,/data/v2:/data:ro]",
        "cluster.container_args=--no-container-mount-home",
        "cluster.srun_args=--mpi=none --label",
        "cluster.tmp_dir=/local",
        "out=outputs/run",
    )
    words = srun_words(ran.out)
    own = sorted(["/local", *(f"{site}/{name}" for name in ("home", "hub", "my work", "scratch/run"))])
    assert words[:8] == [
        "--mpi=none",
        "--label",
        "--container-image=nvcr.io#nvidia/pytorch:25.01-py3",
        f"--container-mounts={','.join(f'{path}:{path}' for path in own)},/lustre:/lustre,/data/v2:/data:ro",
        f"--container-workdir={site}/my work",
        "--no-container-mount-home",
        "python3",
        "-u",
    ]
    assert options(ran.out)["signal"] == "B:USR2@120" and f"export HF_HOME={site}/hub\n" in ran.out
    subprocess.run(["bash", "-n"], input=ran.out, text=True, check=True)


def test_apptainer_gets_the_cards_and_an_array_stays_one(dry, site):
    (site / "my work/tools.sif").touch()
    ran = dry("cluster.container=tools.sif", "pipeline.gpus=1", "-m", "pipeline.scale=1,2")
    words = srun_words(ran.out)
    assert words[:3] == ["apptainer", "exec", "--nv"] and words[5:7] == [
        f"{site}/my work/tools.sif",
        "python3",
    ]
    assert re.findall(r"--array=(\S+)", ran.out) == ["0-1%2"]


def test_checks_that_need_the_image_can_wait_for_the_job(dry):
    lacking = ["cluster.container=ubuntu", "tools.squarer.import_path=only_in_the_image:Tool"]
    assert "add cluster.check_in_job=true" in dry(*lacking).err
    assert dry(*lacking, "cluster.check_in_job=true").code == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["cluster.container=gone.sif"], "gone.sif, which does not exist"),
        (["cluster.container_mounts=/data"], "no image is"),
        (["cluster.container=ubuntu", "cluster.container_mounts=/a:b"], "PATH:/TARGET"),
        (["cluster.container=ubuntu", "cluster.tmp_dir='/a,b'"], "cannot mount /a,b"),
        (["cluster.container=ubuntu", "cluster.container_args=--env=HF_TOKEN=hf_abcdef"], "secret"),
        (["cluster.srun_args=-n4"], "cannot have -n4"),
        (["cluster.srun_args=--output=log"], "cannot have --output=log"),
    ],
)
def test_what_cannot_work_is_refused(overrides, message, dry):
    ran = dry(*overrides)
    assert ran.code == 2 and message in ran.err and "hf_abcdef" not in ran.err


def test_arrays_share_the_parallelism(dry):
    ran = dry("shard.count=10", "cluster.max_array_size=4", "cluster.array_parallelism=5")
    assert re.findall(r"--array=(\S+)", ran.out) == ["0-3%2", "0-3%2", "0-1%1"]


@pytest.mark.parametrize(
    ("config", "size"),
    [
        ("MaxArraySize            = 40000\nSchedulerParameters     = bf_continue,max_array_tasks=500", 500),
        ("MaxArraySize            = 101\nSchedulerParameters     = (null)", 101),
        ("MaxArraySize            = 0", 1),
    ],
)
def test_the_sites_limit_on_arrays_is_read(config, size, tmp_path, monkeypatch):
    program(tmp_path / "scontrol", f"echo '{config}'")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert max_array_size() == size


def test_memory_is_asked_for_once_and_its_absence_is_pointed_out(dry):
    assert "Set cluster.mem_gb" in dry("pipeline.gpus=1").out
    ran = dry("pipeline.gpus=1", "cluster.mem_gb=480", "cluster.sbatch.mem-per-gpu=40G")
    assert {key: value for key, value in options(ran.out).items() if "mem" in key} == {"mem-per-gpu": "40G"}
