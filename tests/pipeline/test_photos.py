import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask

from tests.pipeline.fake_vision import CAMERA, scene, scene_depth_mm, write_rgbd
from toolshed.errors import InputError
from toolshed.geometry import Camera
from toolshed.images import camera_of, depth_of
from toolshed.pipelines.annotate import rle
from toolshed.pipelines.annotate.calibration import read_calibration
from toolshed.pipelines.annotate.photos import find_photos
from toolshed.pipelines.annotate.settings import DataSettings

K = {"fx": 600.5, "fy": 601, "cx": 320, "cy": 240}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def load(path, depth_dir=None, **data):
    (photo,) = find_photos(path, depth_dir)
    return photo.load(DataSettings(depth_dir=depth_dir and str(depth_dir), **data))


def test_photos_are_found_with_their_side_files_and_nothing_else_is(tmp_path):
    decomposed = unicodedata.normalize("NFD", "sub/café 1_DEPTH.PNG")
    touch(
        tmp_path, "b.JPG", "b.depth.npy", "camera.json", "ocean_depth.png", "x.heic", "notes.txt", "._b.JPG"
    )
    touch(tmp_path, "sub/café 1.png", decomposed, "sub/café 1.camera.yaml", "sub/orphan.depth.png")
    touch(tmp_path, "old/run.json", "old/records.jsonl", "old/blobs/a.png", "out/a.png", ".cache/a.png")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    found = {
        photo.id: [str(path.relative_to(tmp_path)) for path in (*photo.depth_maps, *photo.camera_files)]
        for photo in find_photos(tmp_path, skip=tmp_path / "out")
    }
    assert found == {
        "b.JPG": ["b.depth.npy", "camera.json"],
        "ocean_depth.png": ["camera.json"],
        "x.heic": ["camera.json"],
        "sub/café 1.png": [decomposed, "camera.json", "sub/café 1.camera.yaml"],
    }


def test_the_nearest_camera_file_wins_and_settings_win_over_it(tmp_path):
    write_rgbd(tmp_path)
    (tmp_path / "camera.yaml").write_text("fx: 1\nfy: 1\ncx: 70\ncy: 50\ndepth_unit: mm")
    (tmp_path / "scene.camera.json").write_text('{"fx": 90, "fy": 91}')
    image = load(tmp_path / "scene.png", camera={"cx": 75})
    assert camera_of(image) == Camera(90, 91, 75, 50, 160, 120)
    assert depth_of(image)[40, 40] == pytest.approx(2)
    assert depth_of(load(tmp_path, depth_unit=0.0002))[40, 40] == pytest.approx(0.4)


def test_depth_may_lie_in_a_folder_of_its_own(tmp_path):
    (tmp_path / "depth").mkdir()
    scene().save(tmp_path / "001.jpg")
    with pytest.raises(InputError, match=r"no depth map for 001\.jpg"):
        load(tmp_path, tmp_path / "depth", camera=CAMERA)
    Image.fromarray(scene_depth_mm()).save(tmp_path / "depth" / "001.png")
    image = load(tmp_path, tmp_path / "depth", camera=CAMERA, depth_unit="mm")
    assert depth_of(image)[0, 0] == pytest.approx(4)


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ({"depth_unit": "mm"}, "a depth map but no camera"),
        (CAMERA, "state their unit"),
        ({"fx": 100, "fy": 100, "c_x": 70, "cy": 50}, "lacks cx"),
        (CAMERA | {"width": 160}, "lacks height"),
        ({"fx": 0.9, "fy": 1.2, "cx": 0.5, "cy": 0.5}, "in pixels"),
        (K, "at which they were calibrated"),
        (K | {"width": 480, "height": 640, "depth_unit": "mm"}, "aligned with the image"),
    ],
)
def test_depth_is_never_used_on_a_guess(tmp_path, camera, message):
    write_rgbd(tmp_path)
    (tmp_path / "scene.camera.json").write_text(json.dumps(camera))
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_two_depth_maps_are_refused(tmp_path):
    write_rgbd(tmp_path)
    np.save(tmp_path / "scene_depth.npy", np.ones((120, 160)))
    with pytest.raises(InputError, match="several depth maps"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.json", json.dumps(K, indent="\t").replace("\n", "\r\n").encode("utf-8-sig")),
        ("notepad.json", json.dumps(K).encode("utf-16")),
        ("latin.yaml", "# Caméra\nFX: 6.005e2\nFy: '601'\ncx: 320\ncy: 240\nwidth:".encode("cp1252")),
        ("realsense.json", b'{"fx": 600.5, "fy": "601", "ppx": 320, "ppy": 240, "coeffs": [0, 0]}'),
        ("rows.json", b'{"K": [[600.5, 0, 320], [0, 601, 240], [0, 0, 1]]}'),
        ("open3d.json", b'{"intrinsic_matrix": [600.5, 0, 0, 0, 601, 0, 320, 240, 1]}'),
        ("ros.yaml", b"camera_matrix:\n  rows: 3\n  data: [600.5, 0, 320, 0, 601, 240, 0, 0, 1]"),
        (
            "cv.yml",
            b"%YAML:1.0\n---\nK: !!opencv-matrix\n  data: [600.5, 0., 320., 0., 601., 240., 0., 0., 1.]",
        ),
    ],
)
def test_camera_files_read_as_people_and_programs_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_calibration(tmp_path / name) == K


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"fx": 600\n"fy": 600}', "line 2"),
        ("a.json", '{"fx": 600, "FX": 700}', "fx twice"),
        ("a.json", '{"fx": NaN}', "write a number"),
        ("a.json", '{"K": [1, 2, 3]}', "3×3"),
        ("a.json", '{"camera": {"fx": 600}}', "top level"),
        ("a.yaml", "fx: 600,5", "'600,5'"),
        ("a.yaml", "{fx: 600,5}", "not a comma"),
        ("a.yaml", "[1]", "keys and values"),
        ("a.yaml", "[" * 500, "nested"),
        ("a.yaml", "- " * 5000, "nested"),
        ("a.yaml", "#" * 2**21, "1,024 KB"),
    ],
    ids=lambda value: value[:16],
)
def test_a_wrong_camera_file_is_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_calibration(tmp_path / name)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=8)), st.integers(1, 40))
def test_masks_are_encoded_as_pycocotools_does(cells, scale):
    mask = np.kron(cells, np.ones((scale, scale), bool))
    encoded = rle.encode(mask)
    assert encoded["counts"] == coco_mask.encode(np.asfortranarray(mask))["counts"].decode()
    assert np.array_equal(rle.decode(encoded), mask)
