"""Annotation with real weights from a wheel, outside the checkout. Git installs the same files."""

import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from toolshed.records import RunFolder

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


@pytest.fixture(scope="module")
def toolshed(wheel, tmp_path_factory):
    """The command, in an environment that borrows this one's libraries to spare installing torch again."""
    folder = tmp_path_factory.mktemp("install")
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    run(sys.executable, "-m", "pip", "--python", "env", "install", "--no-deps", wheel, cwd=folder)
    (site,) = folder.glob("env/lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = run("env/bin/python", "-c", "import toolshed; print(toolshed.__file__)", cwd=folder)
    assert where.startswith(str(site))
    return folder / "env/bin/toolshed"


@pytest.fixture
def photos(tmp_path):
    """A folder with the demo's photo, without its depth or camera."""
    (tmp_path / "photos").mkdir()
    Image.fromarray(skimage.data.stereo_motorcycle()[0]).save(tmp_path / "photos/garage.jpg", quality=95)
    return tmp_path / "photos"


def images_in(out):
    return json.loads((out / "annotations.json").read_text())["images"]


def test_the_demo_measures_the_motorcycle_from_an_install(toolshed, tmp_path):
    printed = run(toolshed, "demo", cwd=tmp_path)
    (image,) = images_in(tmp_path / "outputs/demo")
    found = image["objects"][0]
    assert (found["label"], image["depth"]) == ("motorcycle", "measured")
    assert 2.3 <= found["box_3d"]["distance"] <= 2.5
    assert 1.4 <= found["box_3d"]["extent"][0] <= 2.0
    assert found["area"] > 80_000
    assert f"{found['box_3d']['distance']:.2f}" in printed and "Middlebury" in printed
    assert (found["size_caveats"], image["focal_source"]) == ([], "calibration")
    assert found["height"] == pytest.approx(0.88, abs=0.05)


def test_a_folder_of_plain_photos_is_annotated_in_3d(toolshed, photos, tmp_path):
    Image.fromarray(skimage.data.chelsea()).save(photos / "cat.jpg", quality=95)
    printed = run(toolshed, "annotate", "data.path=photos", "tools=cpu_zoe", "out=out", cwd=tmp_path)
    close_up, garage = images_in(tmp_path / "out")
    cat, motorcycle = close_up["objects"][0], garage["objects"][0]
    assert (cat["label"], motorcycle["label"]) == ("cat", "motorcycle")
    assert motorcycle["box_3d"]["distance"] == pytest.approx(2.42, rel=0.2)
    assert motorcycle["size_caveats"] == ["estimated_depth", "guessed_focal_length"]
    assert np.dot(garage["up"], [0.008, -0.967, -0.256]) > np.cos(np.radians(5))  # as its measured depth says
    assert cat["box_3d"] and "truncated" in cat["size_caveats"] and close_up["up"] is None
    assert {call["worker"] for call in next(RunFolder(tmp_path / "out").records())["calls"]} == {"local"}
    assert f"~{motorcycle['box_3d']['distance']:.2f}" in printed and "the focal length is a guess" in printed


def test_objects_that_coco_lacks_are_found_by_name(toolshed, photos, tmp_path):
    labels = "pipeline.labels=[cardboard box,red box,lawn mower]"
    on_ray = "pipeline.in_process=false"
    run(toolshed, "annotate", "data.path=photos", "tools=cpu_open", labels, on_ray, "out=out", cwd=tmp_path)
    (garage,) = images_in(tmp_path / "out")
    assert {found["label"] for found in garage["objects"]} == {"cardboard box", "red box"}
    for found in garage["objects"]:  # they are on the shelves, behind and above the motorcycle
        assert found["box_3d"]["distance"] > 2.42 and found["box"][3] < 0.6
