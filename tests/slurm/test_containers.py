"""A job in a real Apptainer. pyxis has no package here, so tests/launch checks only its script."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.slurm.bed import ROOT
from tests.slurm.test_interruptions import finish, start_half
from toolshed.runtime.envs.builder import conda_program

pytestmark = pytest.mark.slow


@pytest.fixture
def path_with_apptainer():
    """The machine's own, or else conda-forge's, which is installed on first use."""
    prefix = ROOT / ".venv-apptainer"
    if shutil.which("apptainer"):
        return os.environ["PATH"]
    if not (prefix / "bin/apptainer").exists():
        options = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
        subprocess.run([conda_program(), "create", *options, "apptainer"], check=True)
    return f"{os.environ['PATH']}:{prefix / 'bin'}"


def build_image(folder, path):
    """An empty system. The job mounts this machine's /usr and Python into it."""
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev", "var/tmp", "root"):
        (folder / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64", "sbin"):
        (folder / name).symlink_to(f"usr/{name}")
    for name in ("passwd", "group"):
        shutil.copy(f"/etc/{name}", folder / "etc")
    image = folder.with_suffix(".sif")
    subprocess.run(
        ["apptainer", "--quiet", "build", image, folder], env=os.environ | {"PATH": path}, check=True
    )
    return image


def test_two_nodes_work_in_a_container_and_requeue_when_warned(bed, path_with_apptainer):
    bed.environment["PATH"] = path_with_apptainer
    (notes := bed.folder / "notes").mkdir()
    mounts = {"/usr", sys.base_prefix, sys.prefix, str(Path(sys.executable).resolve().parents[1]), str(ROOT)}
    container = [
        f"cluster.container={build_image(bed.folder / 'image', path_with_apptainer)}",
        f"cluster.container_mounts={[*sorted(mounts), f'{notes}:/only-inside']}",
        f"cluster.container_python={sys.executable}",
        "cluster.container_args=--userns",  # as for a user other than root
        "cluster.srun_args=--job-name=in-a-container",
        "cluster.check_in_job=true",
    ]
    layout = ["cluster.nodes=2", "cluster.trainer_nodes=1", "tools.squarer.args.loads=/only-inside/HOST"]
    job = start_half(bed, "run", *container, *layout)
    assert "in-a-container" in bed.on("login", "squeue", "--steps", "-h", "-o", "%j")

    bed.on("login", "scancel", "--batch", "--signal=USR2", job.job())  # what `--signal=B:USR2` sends
    job.until(lambda: list((bed.folder / "run").glob("slurm/*/*.1")), "the second attempt")
    assert [output["restart"] for output in finish(bed, job, "run")] == [0] * 4 + [1] * 4
    assert len((notes / "node2").read_text().splitlines()) == 2
    bed.assert_clean()
