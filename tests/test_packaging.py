"""The demo runs from a wheel, outside the checkout, and an install from git gets the same files."""

import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.slow


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def files_in(wheel):
    return {entry.filename: entry.CRC for entry in zipfile.ZipFile(wheel).infolist()}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, ".", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone):
    """Built from the source distribution, as for a release."""
    run(sys.executable, "-m", "build", cwd=clone)
    return next(clone.glob("dist/*.whl"))


def test_git_gives_the_same_files_under_one_name(clone, wheel, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+file://{clone}", cwd=tmp_path)
    assert files_in(tmp_path / wheel.name) == files_in(wheel)
    tops = {name.split("/")[0] for name in files_in(wheel)}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"toolshed"}


def test_the_demo_measures_the_motorcycle_from_an_install(wheel, tmp_path):
    # The new environment borrows this one's libraries, to spare installing torch again.
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", "env", "install", "--no-deps", wheel, cwd=tmp_path)
    (site,) = tmp_path.glob("env/lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = run("env/bin/python", "-c", "import toolshed; print(toolshed.__file__)", cwd=tmp_path)
    assert where.startswith(str(site))

    printed = run("env/bin/toolshed", "demo", cwd=tmp_path)
    (image,) = json.loads((tmp_path / "outputs/demo/annotations.json").read_text())["images"]
    found = image["objects"][0]
    assert (found["label"], image["depth"]) == ("motorcycle", "measured")
    assert 2.3 <= found["box_3d"]["distance"] <= 2.5
    assert 1.4 <= found["box_3d"]["extent"][0] <= 2.0
    assert found["area"] > 80_000
    assert f"{found['box_3d']['distance']:.2f}" in printed and "Middlebury" in printed
