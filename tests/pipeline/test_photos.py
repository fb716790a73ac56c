import io
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.pipeline.fake_vision import CAMERA, scene, scene_depth_mm, write_rgbd
from tests.pipeline.rgbd import find, only, save
from toolshed.errors import ConfigError, InputError
from toolshed.geometry import Camera
from toolshed.images import camera_of, depth_of
from toolshed.pipelines.annotate.inputs.camera_files import read_calibration
from toolshed.pipelines.annotate.inputs.fit import fit_camera
from toolshed.values.trusted import hash_bytes

K = {"fx": 600.5, "fy": 601, "cx": 320, "cy": 240}
K_4X4 = [[600.5, 0, 320, 0], [0, 601, 240, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def written(write, array, **options):
    file = io.BytesIO()
    write(file, array, **options)
    return file.getvalue()


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def load(path, depth_dir=None, **data):
    return only(path, depth_dir=depth_dir and str(depth_dir), **data).image


def test_photos_are_found_with_their_side_files_and_nothing_else_is(tmp_path):
    decomposed = unicodedata.normalize("NFD", "sub/café 1_DEPTH.PNG")
    touch(
        tmp_path, "b.JPG", "b.depth.npy", "camera.json", "ocean_depth.png", "x.heic", "notes.txt", "._b.JPG"
    )
    touch(tmp_path, "sub/café 1.png", decomposed, "sub/café 1.camera.yaml", "sub/orphan.depth.png")
    touch(tmp_path, "old/run.json", "old/records.jsonl", "old/blobs/a.png", "out/a.png", ".cache/a.png")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    inputs = find(tmp_path, skip=tmp_path / "out")
    found = {
        photo.id: [str(path.relative_to(tmp_path)) for path in (*photo.depth_maps, *photo.camera_files)]
        for photo in inputs.photos.values()
    }
    unused, doubtful = inputs.warnings
    assert "not used: sub/orphan.depth.png." in unused and "ordinary pictures: ocean_depth.png" in doubtful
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
    (tmp_path / "depth").rename(tmp_path / "z")
    save(tmp_path / "z" / "002.png", scene_depth_mm())
    assert "not used: z/002.png." in find(tmp_path, depth_dir=str(tmp_path / "z")).warnings[0]


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ({"depth_unit": "mm"}, "a depth map but no camera"),
        (CAMERA, r"state their unit as data\.depth_unit"),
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
        ("4x4.json", json.dumps({"K": K_4X4}).encode()),
        ("bare.json", json.dumps(K_4X4).encode()),
        ("columns.json", json.dumps({"K": np.ravel(K_4X4, "F").tolist()}).encode()),
        ("saved.txt", written(np.savetxt, K_4X4)),
        ("saved.csv", written(np.savetxt, np.array(K_4X4)[:3, :3], delimiter=",", header="K")),
        ("saved.npy", written(np.save, K_4X4)),
        ("printed.txt", str(np.array(K_4X4)[:3]).encode("utf-16")),
        ("matlab.txt", b"[600.5 0 320; 0 601 240; 0 0 1]"),
        ("sheet.csv", "Frame\xa0Info;\nFx;600.5\nFy;601\nPPx;320\nPPy;240".encode("utf-8-sig")),
        ("pairs.txt", b"fx = 600.5\r\nfy = 601\r\ncx = 320\r\ncy = 240\r\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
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
        ("a.yaml", "K: [0, 0, 0, 0, 0, 0, 0, 0, 0]", "not calibrated"),
        ("a.yaml", "fx: 600\n---\nfx: 700", "several different cameras"),
        ("a.txt", "600,5 0 320\n0 600,5 240\n0 0 1", "points for decimals"),
        ("a.txt", "600 600 320 240", "3×3 or 4×4"),
        ("pose.txt", "0 -1 0 2\n0 0 -1 3\n1 0 0 4\n0 0 0 1", "last row"),
        ("a.npy", "text", "not an NPY file"),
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


def rgbd(folder, photo, depth, camera="camera.json"):
    save(folder / photo, scene())
    save(folder / depth, scene_depth_mm())
    (folder / camera).write_text(json.dumps(CAMERA | {"depth_unit": "mm"}))


@pytest.mark.parametrize(
    ("photo", "depth"),
    [
        ("frame-3.color.png", "frame-3.depth.png"),
        ("07-color.png", "07-depth.png"),
        ("7_RGB.jpg", "7_Depth.png"),
        ("rgb_0007.png", "depth_0007.png"),
        ("color.png", "depth.png"),
        ("frame000007.jpg", "depth000007.png"),
        ("7_color.png", "7_aligned_depth.npy"),
        ("7.jpg", "7.png"),
        ("7.jpg", "depth/7.png"),
        ("rgb/7.png", "depth/7.png"),
        ("images/hall/7.jpg", "depth_maps/hall/7_depth.png"),
        ("color_left/7.png", "depth_left/7.png"),
        ("with_depth/7.png", "with_depth/7.depth.png"),
        ("depth_of_field.jpg", "depth_of_field.depth.png"),
    ],
)
def test_a_photo_and_its_depth_pair_under_the_names_that_programs_give_them(tmp_path, photo, depth):
    rgbd(tmp_path, photo, depth)
    inputs = find(tmp_path)
    assert (list(inputs.photos), inputs.warnings) == ([photo], [])
    loaded = inputs.photos[photo].read()
    assert depth_of(loaded.image)[40, 40] == pytest.approx(2)
    assert (loaded.camera_from, loaded.warnings) == ("camera.json", [])


def test_a_depth_map_is_not_lent_to_a_photo_with_a_similar_name(tmp_path):
    rgbd(tmp_path, "7.jpg", "7.depth.png")
    save(tmp_path / "img_7.jpg", scene())
    assert {name: len(photo.depth_maps) for name, photo in find(tmp_path).photos.items()} == {
        "7.jpg": 1,
        "img_7.jpg": 0,
    }


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("other_depth.png", "depth"),
        ("other.exr", "depth"),
        ("disp0.pfm", "depth"),
        ("7.npy", "depth"),
        ("7_depth.raw", "depth"),
        ("7_depth_vis.jpg", "depth"),
        ("depth_raw/8.png", "depth"),
        ("disparity/7.jpg", "depth"),
        ("depth_camera_info.yaml", "calibration"),
        ("8.camera.json", "calibration"),
        ("intrinsics/7.txt", "calibration"),
        ("transforms_train.json", "calibration"),
        ("calib.txt", "Cannot use"),
        ("transforms.json", "Cannot use"),
        ("7_mask.png", "masks"),
        ("walk.r3d", "unzipping"),
        ("IMG_1.DNG", "format that is not read"),
        ("8.jxl", "format that is not read"),
    ],
)
@pytest.mark.parametrize("limit", [None, 1])
def test_what_is_not_used_is_named_and_is_no_photo(tmp_path, name, kind, limit):
    rgbd(tmp_path, "7.jpg", "7.depth.png")
    if name.endswith((".png", ".jpg")):
        save(tmp_path / name, scene_depth_mm() if "depth" in name and name.endswith(".png") else scene())
    else:
        touch(tmp_path, name)
    inputs = find(tmp_path, limit=limit)
    assert list(inputs.photos) == ["7.jpg"]
    is_reached = limit is None or name != "intrinsics/7.txt"
    assert any(name in warning and kind in warning for warning in inputs.warnings) == is_reached


def test_a_raw_file_beside_its_jpeg_and_an_ultra_wide_lens_raise_no_doubt(tmp_path):
    touch(tmp_path, "IMG_1.JPG", "IMG_1.CR2")
    assert find(tmp_path).warnings == []
    assert fit_camera(K | {"fx": 185, "fy": 185}, (640, 480))[1] == []  # 120°


def test_folders_of_plain_photos_may_have_any_name(tmp_path):
    names = ["in depth/a.jpg", "labels/a.png", "masks/mask.png", "models/a.jpg"]
    for name in names:
        save(tmp_path / name, scene())
    inputs = find(tmp_path)
    assert (list(inputs.photos), inputs.warnings) == (names, [])


def test_depth_maps_alone_are_refused_and_plain_takes_every_image(tmp_path):
    rgbd(tmp_path, "rgb/7.png", "depth/7.png")
    save(tmp_path / "x.depth.png", scene_depth_mm())
    for path in (tmp_path / "depth", tmp_path / "x.depth.png"):
        with pytest.raises(ConfigError, match="Looks like depth"):
            find(path)
    plain = find(tmp_path, layout="plain").photos
    assert list(plain) == ["x.depth.png", "depth/7.png", "rgb/7.png"]
    assert depth_of(plain["rgb/7.png"].read().image) is None
    save(tmp_path / "d" / "7.png", scene_depth_mm())
    assert "as a depth map has" in only(tmp_path / "d").warnings[0]


def test_a_photo_left_without_depth_says_so(tmp_path):
    rgbd(tmp_path, "rgb/7.png", "depth/7.png")
    save(tmp_path / "rgb" / "8.png", scene())
    assert "none that is named like" in find(tmp_path).photos["rgb/8.png"].read().warnings[0]


def test_the_folder_above_gives_depth_only_with_a_camera(tmp_path):
    rgbd(tmp_path, "rgb/7.png", "depth/7.png")
    for path in (tmp_path / "rgb", tmp_path / "rgb" / "7.png"):
        assert depth_of(only(path).image)[40, 40] == pytest.approx(2)
    (tmp_path / "camera.json").unlink()
    inputs = find(tmp_path / "rgb")
    assert not inputs.photos["7.png"].depth_maps and "../depth/7.png" in inputs.warnings[0]


def test_another_programs_camera_file_is_used_unless_a_nearer_one_says_otherwise(tmp_path):
    rgbd(tmp_path, "scan/7.png", "scan/7.depth.png")
    (tmp_path / "camera.json").write_text(json.dumps(K | {"width": 640, "height": 480, "depth_unit": "mm"}))
    (tmp_path / "scan" / "cam_K.txt").write_text("90 0 80\n0 90 60\n0 0 1")
    loaded = only(tmp_path)
    assert (camera_of(loaded.image), loaded.camera_from) == (
        Camera(90, 90, 80, 60, 160, 120),
        "scan/cam_K.txt",
    )
    loaded = only(tmp_path, camera=CAMERA)
    assert loaded.camera_from == "data.camera" and "not from scan/cam_K.txt" in loaded.notes[0]
    (tmp_path / "scan" / "intrinsics.txt").write_text("70 0 80\n0 70 60\n0 0 1")
    assert "scan/cam_K.txt, scan/intrinsics.txt" in find(tmp_path).warnings[0]


def test_a_stray_calibration_does_not_fail_a_plain_photo(tmp_path):
    save(tmp_path / "7.jpg", scene())
    (tmp_path / "intrinsics.json").write_text(json.dumps(K))
    loaded = only(tmp_path)
    assert (camera_of(loaded.image), loaded.camera_from) == (None, None)
    assert "intrinsics.json was not used" in loaded.warnings[0]


def test_stamps_cover_the_same_files_as_ever_and_a_data_sets_numbers(tmp_path):
    rgbd(tmp_path, "7.png", "7.depth.png")
    (tmp_path / "intrinsics.json").write_text(json.dumps(CAMERA | {"fx": 99}))
    files = [tmp_path / name for name in ("7.png", "7.depth.png", "camera.json")]
    photo = find(tmp_path).photos["7.png"]
    assert photo.digest() == hash_bytes(*(file.read_bytes() for file in files))
    stats = (f"{file.stat().st_size} {file.stat().st_mtime_ns}".encode() for file in files)
    assert photo.stamp() == hash_bytes(*stats)[:16]
    files[2].write_text('{"depth_unit": "mm"}')
    before = photo.stamp(), photo.digest()
    (tmp_path / "intrinsics.json").write_text(json.dumps(CAMERA))
    assert photo.stamp() != before[0] and photo.digest() != before[1]


def test_the_intrinsics_of_a_smaller_depth_map_are_scaled_to_the_photo(tmp_path):
    save(tmp_path / "7.png", scene())
    save(tmp_path / "7.depth.png", scene_depth_mm()[::2, ::2])
    loaded = only(tmp_path, camera={"fx": 50, "fy": 50, "cx": 39.5, "cy": 29.5}, depth_unit="mm")
    assert camera_of(loaded.image) == Camera(100, 100, 79.5, 59.5, 160, 120)
    assert "calibrated for the depth map (80x60)" in loaded.warnings[0]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.floats(0.45, 0.55), st.floats(0.45, 0.55), st.sampled_from([0.125, 0.25, 0.5, 2]), st.booleans())
def test_the_camera_is_right_whichever_of_the_two_sizes_it_was_given_for(x, y, scale, is_of_depth):
    true, depth_size = Camera(900, 900, x * 1280, y * 960, 1280, 960), (int(1280 * scale), int(960 * scale))
    stored = true.resized(*depth_size) if is_of_depth else true
    numbers = {name: getattr(stored, name) for name in K}
    camera, warnings = fit_camera(numbers, true.size, depth_size)
    assert camera.resized(*true.size).fx == pytest.approx(900) and bool(warnings) == is_of_depth


@pytest.mark.parametrize(
    ("change", "size", "is_refused", "message"),
    [
        ({}, (1280, 720), True, "far from the middle of 1280x720"),
        ({}, (480, 640), True, "on its side"),
        ({}, (800, 600), False, "calibrated at another size"),
        ({}, (640, 360), False, "calibrated at another size"),
        ({"width": 1280, "height": 960}, (1280, 960), False, "Unless the photo was cropped"),
        ({"fy": 300}, (640, 480), False, "fx and fy differ"),
        ({"fx": 50, "fy": 50}, (640, 480), False, "field of view of 162°"),
    ],
)
def test_a_camera_that_does_not_fit_is_questioned(change, size, is_refused, message):
    if is_refused:
        with pytest.raises(InputError, match=message):
            fit_camera(K | change, size)
    else:
        assert message in fit_camera(K | change, size)[1][0]


def test_depth_beside_a_photo_that_was_stored_upside_down_is_questioned(tmp_path):
    rgbd(tmp_path, "7.jpg", "7.depth.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    scene().save(tmp_path / "7.jpg", exif=exif)
    assert "stored turned or mirrored" in only(tmp_path).warnings[0]


def test_metres_read_as_millimetres_are_refused(tmp_path):
    rgbd(tmp_path, "7.png", "7.depth.npy")
    save(tmp_path / "7.depth.npy", scene_depth_mm() / 1000)
    with pytest.raises(InputError, match="under 2 cm"):
        load(tmp_path)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("0123456789.,;e-=:[]{}# \n\tKfx", max_size=60), st.sampled_from([".txt", ".yaml", ".json"]))
def test_any_text_gives_numbers_or_an_input_error(tmp_path_factory, text, suffix):
    (path := tmp_path_factory.getbasetemp() / f"camera{suffix}").write_text(text)
    try:
        assert all(np.isfinite(value) for value in read_calibration(path).values())
    except InputError as error:
        assert path.name in str(error)
