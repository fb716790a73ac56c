"""Each data set's layout, written as its makers describe it, with a board of 0.8 × 0.6 m that is 2 m away."""

import lzfse
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from tests.pipeline.rgbd import find, only, save
from toolshed.errors import InputError
from toolshed.geometry import Camera
from toolshed.images import camera_of, depth_of
from toolshed.pipelines.annotate.inputs.registration import register

CAMERA = Camera(150, 152, 82, 58, 160, 120)
LONGER = Camera(200, 200, 78, 61, 160, 120)
MASK = np.zeros((120, 160), np.uint8)


def board(camera, x=0.0):
    """Where a camera that stands `x` metres to the right sees the board."""
    columns, rows = np.meshgrid(np.arange(camera.width), np.arange(camera.height))
    across, down = (columns - camera.cx) * 2 / camera.fx + x, (rows - camera.cy) * 2 / camera.fy
    return (abs(across) < 0.4) & (abs(down) < 0.3)


def photo(camera=CAMERA):
    return Image.fromarray(np.where(board(camera)[..., None], (255, 0, 0), (90, 90, 90)).astype(np.uint8))


def metres(camera=CAMERA, x=0.0):
    return np.where(board(camera, x), np.float32(2), np.float32(4))


def units(per_metre, camera=CAMERA, x=0.0):
    return (metres(camera, x) * per_metre).astype(np.uint16)


def matrix(camera=CAMERA, side=3):
    k = np.eye(side)
    k[:2, :3] = [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy]]
    return k


def text(array, end="\n"):
    return end.join(" ".join(f"{cell:f}" for cell in row) for row in array) + "\n"


def write(root, files):
    for name, content in files.items():
        save(root / name, content)


def check(loaded, camera=CAMERA):
    """The camera is the true one, and the photo's red pixels measure as the board does."""
    found, pixels = camera_of(loaded.image), np.asarray(loaded.image).astype(int)
    assert [found.fx, found.fy, found.cx, found.cy] == pytest.approx(
        [camera.fx, camera.fy, camera.cx, camera.cy]
    )
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 1] > 100)
    depth = depth_of(loaded.image)[rows, columns]
    assert np.mean(abs(depth - 2) < 0.001) > 0.94
    points = found.back_project(np.stack([columns, rows], axis=-1), np.median(depth))
    assert np.ptp(points, axis=0)[:2] == pytest.approx([0.8, 0.6], abs=0.04)
    return loaded


def read_all(root, **data):
    inputs = find(root, **data)
    return {name: one.read() for name, one in inputs.photos.items()}, " ".join(inputs.warnings)


def seven_scenes(folder):
    colour, sensor = Camera(525, 525, 320, 240, 640, 480), Camera(585, 585, 320, 240, 640, 480)
    depth = units(1000, sensor, x=-0.025)
    depth[:60] = 65535
    write(folder, {"frame-000000.color.png": photo(colour), "frame-000000.depth.png": depth})
    save(folder / "frame-000000.pose.txt", text(np.eye(4)))
    return colour


def test_seven_scenes_depth_is_aligned_with_the_photo(tmp_path):
    colour = seven_scenes(tmp_path / "chess" / "seq-01")
    loaded = check(only(tmp_path), colour)
    assert np.mean((depth_of(loaded.image) == 2) != board(colour)) < 0.003
    assert not depth_of(loaded.image)[:70].any()
    assert loaded.is_nominal and "7-Scenes has no calibration" in loaded.warnings[0]
    given = only(tmp_path, camera={"fx": 585, "fy": 585, "cx": 320, "cy": 240})
    assert not given.is_nominal and "not aligned" in given.warnings[0]


def test_seven_scenes_values_are_not_lent_to_other_data_with_its_names(tmp_path):
    seven_scenes(tmp_path / "seq-01")
    save(tmp_path / "camera-intrinsics.txt", text(matrix(Camera(570, 570, 320, 240, 640, 480))))
    assert [camera_of(only(path).image).fx for path in (tmp_path, tmp_path / "seq-01")] == [570, 570]
    (tmp_path / "camera-intrinsics.txt").unlink()
    write(tmp_path / "seq-01", {"frame-000000.color.png": photo(), "frame-000000.depth.png": units(1000)})
    with pytest.raises(InputError, match="no camera"):
        only(tmp_path)


def test_ycb_video(tmp_path):
    frame = {"000001-color.png": photo(), "000001-depth.png": units(10000), "000001-label.png": MASK}
    write(tmp_path / "data" / "0048", frame | {"000001-box.txt": "002_master_chef_can 1 2 3 4"})
    write(tmp_path, {"image_sets/val.txt": "0048/000001", "models/002_can/texture_map.png": photo()})
    meta = {"intrinsic_matrix": matrix(), "factor_depth": np.uint16(10000), "vertmap": np.zeros((9, 9, 3))}
    savemat(tmp_path / "data/0048/000001-meta.mat", meta, do_compression=True)
    loaded, said = read_all(tmp_path)
    assert list(loaded) == ["data/0048/000001-color.png"] and "000001-label.png" in said
    assert not check(*loaded.values()).warnings and "calibration" not in said
    save(tmp_path / "data/0048/000001-meta.mat", b"MATLAB 5")
    with pytest.raises(InputError, match=r"000001-meta\.mat is damaged"):
        only(tmp_path)


def tum(root, source):
    camera = Camera(525, 525, 319.5, 239.5, 640, 480)
    photos = {"1305031102.175304": photo(camera), "1305031102.275326": photo(camera)}
    maps = {"1305031102.160407": units(2500, camera), "1305031102.180000": units(5000, camera)}
    for kind, files in (("rgb", photos), ("depth", maps)):
        write(root / kind, {f"{time}.png": content for time, content in files.items()})
        lines = [f"# file: '{source}.bag'", "# timestamp filename", *(f"{t} {kind}/{t}.png" for t in files)]
        save(root / f"{kind}.txt", "\r\n".join(lines))
    return camera


def test_tum_pairs_by_the_nearest_time_within_its_bound(tmp_path, monkeypatch):
    camera = tum(tmp_path, "rgbd_dataset_freiburg1_xyz")
    monkeypatch.chdir(tmp_path)
    here = tmp_path.relative_to(tmp_path)
    for path, data in ((tmp_path, {}), (here, {}), (here / "rgb", {})):
        loaded, said = read_all(path, **data)
        paired, alone = loaded.values()
        assert check(paired, camera).is_nominal and "5000 units a metre" in paired.notes[0]
        assert depth_of(alone.image) is None and any("within 0.02 s" in one for one in alone.warnings)
        assert "1305031102.160407.png" in said and "1305031102.180000.png" not in said
    check(find(here / "rgb", depth_dir="depth").photos["1305031102.175304.png"].read(), camera)


def test_other_data_in_tums_format_need_their_own_camera(tmp_path):
    camera = tum(tmp_path, "kitchen")
    with pytest.raises(InputError, match="no camera"):
        read_all(tmp_path)
    save(tmp_path / "camera.json", {"fx": 525, "fy": 525, "cx": 319.5, "cy": 239.5})
    assert not check(only(tmp_path, limit=1), camera).warnings


def test_scannet_as_its_python_reader_exports_it(tmp_path):
    colour, sensor = (
        Camera(1170, 1170, 647.75, 483.75, 1296, 968),
        Camera(577.8, 580.2, 319.6, 239.6, 640, 480),
    )
    write(
        tmp_path, {"color/0.jpg": photo(colour), "depth/0.png": units(1000, sensor), "label-filt/0.png": MASK}
    )
    for name, camera in (("color", colour), ("depth", sensor)):
        save(tmp_path / f"intrinsic/intrinsic_{name}.txt", text(matrix(camera, 4)))
        save(tmp_path / f"intrinsic/extrinsic_{name}.txt", text(np.eye(4)))
    loaded, said = read_all(tmp_path)
    assert not check(loaded.pop("color/0.jpg"), colour).warnings and not loaded
    assert "label-filt" in said and "calibration" not in said
    write(
        tmp_path,
        {"color/0.jpg": photo(colour).resize((320, 240)), "depth/0.png": units(1000, sensor)[::2, ::2]},
    )
    assert "1296x968" in check(only(tmp_path), colour.resized(320, 240)).warnings[0]


def test_a_data_sets_unit_is_not_lent_to_other_depth_maps(tmp_path):
    write(tmp_path, {"color/0.png": photo(), "depth/0.png": units(1000), "predicted/0.npy": metres()})
    save(tmp_path / "intrinsic/intrinsic_color.txt", text(matrix(side=4)))
    check(only(tmp_path / "color", depth_dir=str(tmp_path / "predicted")))


def test_scannet_as_its_cpp_reader_exports_it(tmp_path):
    info = {"m_sensorName": "StructureSensor (calibrated)", "m_colorWidth": 160, "m_colorHeight": 120}
    info |= {"m_depthShift": 1000, "m_calibrationColorIntrinsic": text(matrix(side=4), " ").strip()}
    pgm = b"P5\n# depth shift is 1000\n160 120\n65535\n" + units(1000).astype(">u2").tobytes()
    write(tmp_path, {"frame-000000.color.jpg": photo(), "frame-000000.depth.pgm": pgm})
    save(tmp_path / "_info.txt", "".join(f"{key} = {value} \n" for key, value in info.items()))
    assert check(only(tmp_path)).camera_from == "_info.txt"


@pytest.mark.parametrize("sensor", ["", "_photoneo"])
def test_bop_gives_each_frame_its_own_camera_and_unit(tmp_path, sensor):
    cropped = Camera(150, 150, 50, 38, 160, 120)
    frames = {0: (CAMERA, 0.1), 12: (cropped, 1.0)}
    scene = tmp_path / "test" / "000001"
    for index, (camera, scale) in frames.items():
        write(
            scene,
            {f"rgb{sensor}/{index:06}.png": photo(camera), f"mask_visib{sensor}/{index:06}_000000.png": MASK},
        )
        save(scene / f"depth{sensor}/{index:06}.png", units(1000 / scale, camera))
    cameras = {
        n: {"cam_K": matrix(camera).ravel().tolist(), "depth_scale": scale}
        for n, (camera, scale) in frames.items()
    }
    save(scene / f"scene_camera{sensor}.json", cameras)
    simulated = {
        "fx": 1066,
        "fy": 1067,
        "cx": 313,
        "cy": 241,
        "width": 640,
        "height": 480,
        "depth_scale": 0.1,
    }
    write(
        tmp_path, {"camera.json": simulated, "models/models_info.json": {}, "models/obj_000001.png": photo()}
    )
    loaded, said = read_all(tmp_path)
    for one, (camera, _) in zip(loaded.values(), frames.values(), strict=True):
        assert not check(one, camera).warnings
    assert "mask_visib" in said
    save(scene / f"scene_camera{sensor}.json", {0: cameras[0]})
    with pytest.raises(InputError, match=r"no entry for 000012\.png"):
        read_all(tmp_path)


def viewer_csv(stream, camera):
    rows = ["Frame Info: ", f"Type,{stream}", "Frame Number,7", "Timestamp (ms),1554.25"]
    rows += [f"Resolution x,{camera.width}", f"Resolution y,{camera.height}", "", "Intrinsic:,"]
    rows += [f"Fx,{camera.fx}", f"Fy,{camera.fy}", f"PPx,{camera.cx}", f"PPy,{camera.cy}"]
    return "\n".join([*rows, "Distorsion,Brown Conrady", ""])


def test_the_realsense_viewers_snapshots(tmp_path):
    wide = Camera(210, 210, 211, 119, 424, 240)
    write(tmp_path, {"a_Color.png": photo(), "a_Color_metadata.csv": viewer_csv("Color", CAMERA)})
    write(tmp_path, {"a_Depth.png": photo(wide), "a_Depth_metadata.csv": viewer_csv("Depth", wide)})
    save(tmp_path / "a_Depth.raw", units(1000, wide).astype("<u2").tobytes())
    with pytest.raises(InputError, match=r"data\.depth_unit: mm for most D400"):
        only(tmp_path)
    loaded, said = read_all(tmp_path, depth_unit="mm")
    assert "shifted sideways" in check(*loaded.values()).warnings[0] and not said


OPEN3D = {"width": 160, "height": 120, "intrinsic_matrix": matrix().ravel("F").tolist()}
SDK = {"fx": 150, "fy": 152, "ppx": 82, "ppy": 58, "model": "distortion.brown_conrady", "coeffs": [0] * 5}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("intrinsic.json", OPEN3D | {"depth_scale": 4000.0, "device_name": "Intel RealSense L515"}),
        ("intrinsics.json", SDK | {"depth_scale": 0.0002500000118743628}),
    ],
)
def test_aligned_realsense_frames(tmp_path, name, content):
    write(tmp_path, {"color/00000.jpg": photo(), "depth/00000.png": units(4000), name: content})
    assert "4000 units a metre" in check(only(tmp_path)).notes[0]
    for scale in ({}, {"depth_scale": 0.25}):
        save(tmp_path / name, OPEN3D | scale)
        with pytest.raises(InputError, match="state their unit"):
            only(tmp_path)


@pytest.mark.parametrize("is_r3d", [False, True])
def test_record3d(tmp_path, is_r3d):
    cameras = [Camera(300, 300, 119, 161, 240, 320), Camera(320, 320, 120, 160, 240, 320)]
    metadata = {"w": 240, "h": 320, "K": matrix(cameras[0]).ravel("F").tolist(), "fps": 60}
    metadata["perFrameIntrinsicCoeffs"] = [[one.fx, one.fy, one.cx, one.cy] for one in cameras]
    save(tmp_path / ("metadata" if is_r3d else "metadata.json"), metadata)
    for index, camera in enumerate(cameras):
        depth = metres(camera.resized(192, 256))
        depth[0] = np.nan
        if is_r3d:
            packed = lzfse.compress(depth.astype("<f4").tobytes())
            write(
                tmp_path / "rgbd",
                {f"{index}.jpg": photo(camera), f"{index}.depth": packed, f"{index}.conf": b""},
            )
        else:
            write(tmp_path, {f"rgb/{index}.jpg": photo(camera), f"depth/{index}.exr": depth})
    loaded, said = read_all(tmp_path)
    for one, camera in zip(loaded.values(), cameras, strict=True):
        assert not check(one, camera).warnings and not depth_of(one.image)[0].any()
    assert not said


def nerfstudio(root, **shared):
    frames = [
        {"file_path": "images/frame_00001.png", "depth_file_path": "./d/a.png", "mask_path": "m/a.png"},
        {"file_path": "images\\frame_00002.png", "depth_file_path": "d/b.npy", "fl_x": 200, "fl_y": 200},
    ]
    frames[1] |= {"cx": 78, "cy": 61}
    camera = {"camera_model": "OPENCV", "fl_x": 150, "fl_y": 152, "cx": 82, "cy": 58, "w": 160, "h": 120}
    write(root, {"transforms.json": camera | shared | {"frames": frames}, "m/a.png": MASK})
    write(root, {"images/frame_00001.png": photo(), "images/frame_00002.png": photo(LONGER)})
    write(
        root, {"d/a.png": units(1000), "d/b.npy": metres(LONGER) * 1000, "images_2/frame_00001.png": photo()}
    )


def test_nerfstudio(tmp_path):
    nerfstudio(tmp_path)
    for path in (tmp_path, tmp_path / "images"):
        first, second = read_all(path)[0].values()
        assert not check(first).warnings and not check(second, LONGER).warnings
    assert "images_2, m/a.png." in read_all(tmp_path)[1]
    (tmp_path / "d" / "a.png").unlink()
    assert "does not exist" in only(tmp_path, limit=1).warnings[0]


def test_nerfstudios_lenses_and_unscaled_depth_are_questioned(tmp_path):
    nerfstudio(tmp_path, k1=-0.3)
    assert "distortion, about 9%" in only(tmp_path, limit=1).warnings[0]
    (tmp_path / "colmap").mkdir()
    with pytest.raises(InputError, match="COLMAP's points"):
        read_all(tmp_path)
    for model in ("OPENCV_FISHEYE", "EQUIRECTANGULAR"):
        nerfstudio(tmp_path, camera_model=model)
        with pytest.raises(InputError, match=f"{model} is no pinhole camera"):
            read_all(tmp_path)


NINE = matrix().ravel().tolist()
SAVED = f"""image_width: 160
image_height: 120
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: {NINE}
distortion_model: plumb_bob
distortion_coefficients: {{rows: 1, cols: 5, data: [0.01, 0, 0, 0, 0]}}
"""
ROS_1 = f"""header: \n  seq: 7
  stamp: \n    secs: 1600000000
    nsecs:  33000000
  frame_id: "camera_color_optical_frame"
height: 120
width: 160
distortion_model: "plumb_bob"
D: [0.0, 0.0, 0.0, 0.0, 0.0]
K: {NINE}
R: [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]
binning_x: 0
roi: \n  x_offset: 0
  y_offset: 0
  height: 0
  width: 0
  do_rectify: False
---
"""
ROS_2 = (
    "header:\n  frame_id: camera\nheight: 120\nwidth: 160\nd: []\nk:\n"
    + "".join(f"- {n}\n" for n in NINE)
    + "---\n"
)
# A sensor of 400 × 300, of which a window of 320 × 240 is read out, binned by two.
WINDOW = """header: {}
height: 300
width: 400
k: [300, 0, 204.5, 0, 304, 146.5, 0, 0, 1]
binning_x: 2
binning_y: 2
roi: {x_offset: 40, y_offset: 30, height: 240, width: 320}
---"""


@pytest.mark.parametrize("content", [SAVED, ROS_1, ROS_2, ROS_1 * 2 + ROS_1[:190], WINDOW], ids=range(5))
@pytest.mark.parametrize("name", ["camera_info.yaml", "color_camera_info.txt", "camera.yaml"])
def test_ros_camera_info_as_saved_and_as_echoed(tmp_path, name, content):
    write(tmp_path, {"0_color.png": photo(), "0_depth.png": units(1000), name: content})
    loaded = check(only(tmp_path, depth_unit="mm"))
    assert (loaded.camera_from, loaded.warnings) == (name, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("color_optical", "depth_optical", "depth sensor"), ("plumb_bob", "equidistant", "fisheye")],
)
def test_ros_camera_info_of_an_unfit_camera_is_questioned(tmp_path, old, new, message):
    write(tmp_path, {"0.png": photo(), "camera_info.yaml": ROS_1.replace(old, new)})
    assert message in only(tmp_path).warnings[0]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(100, 260), st.floats(-0.1, 0.1))
def test_registered_depth_is_what_the_colour_camera_would_measure(focal, x):
    sensor = Camera.centred(focal, 160, 120)
    depth = register(metres(sensor, x), sensor, CAMERA, (x, 0, 0))
    expected = board(CAMERA.resized(*depth.shape[::-1]))
    assert np.sum((depth == 2) != expected) < 0.12 * expected.sum()
    assert set(np.unique(depth)) <= {0, 2, 4}
