"""The tools that need no model, in this process."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.vision.scenes import CAMERA, call, make_scene
from toolshed import Episode
from toolshed.errors import ConfigError
from toolshed.geometry import Camera
from toolshed.tools.bounding_box import BoundingBoxTool
from toolshed.tools.calculator import CalculatorTool
from toolshed.tools.depth_estimator import DepthEstimatorTool
from toolshed.tools.greeting import GreetingTool
from toolshed.tools.tool_template import BrightnessTool
from toolshed.tools.vision_ops import VisionOpsTool
from toolshed.tools.visual_io import VisualIO

SCENE = make_scene()
IMAGE, CLOUD, MASK = SCENE.image, SCENE.cloud, SCENE.masks[0]
OPS, BOX, DEPTH, IO = VisionOpsTool(), BoundingBoxTool(), DepthEstimatorTool(model_id=None), VisualIO()
LENS = {"focal_length_px": 400, "width": 320, "height": 240}
SPACE = {"point_cloud": CLOUD, "focal_length_px": 400}
GOOD = {
    "compute_bbox": (BOX, {**SPACE, "mask": MASK}),
    "estimate_depth": (DEPTH, {"image": IMAGE}),
    "index_at": (OPS, {"data": SCENE.depth, "u": 0.5, "v": 0.5}),
    "point_crop": (OPS, {"image": IMAGE, "points": [[0.1, 0.2], [0.5, 1]]}),
    "mask_crop": (OPS, {"image": IMAGE, "mask": MASK}),
    "draw_polygon": (OPS, {"image": IMAGE, "points": [[0.1, 0.1], [0.9, 0.1], [0.5, 0.9]]}),
    "project_3d_points_to_2d": (OPS, {"points": [[0, 0, 1], [0.2, -0.1, 2], [0, 0, 3]], **LENS}),
    "project_2d_points_to_3d": (OPS, {"points": [[160, 120], [200, 100]], "point_depth": [1, 2], **LENS}),
    "distance_between": (OPS, {**SPACE, "mask_a": MASK, "mask_b": SCENE.masks[1]}),
    "find_support_plane": (OPS, {"point_cloud": CLOUD}),
    "find_free_space": (OPS, {**SPACE, "image": IMAGE, "radius": 0.05}),
    "box_fits": (OPS, {"inner_extent": [1, 2, 3], "outer_extent": [3.5, 1.1, 2.2]}),
    "store_image": (IO, {"image": IMAGE}),
    "view_image": (IO, {"image": IMAGE}),
    "divide": (CalculatorTool(), {"a": 7, "b": 2}),
    "power": (CalculatorTool(), {"base": 2, "exponent": 10}),
    "slow_greet": (GreetingTool(), {"name": "Ada", "delay": 0}),
    "find_bright": (BrightnessTool(), {"image": IMAGE, "level": 0.6}),
}


def run(method, **changes):
    tool, arguments = GOOD[method]
    return call(tool, method, **arguments | changes)


@pytest.mark.parametrize(
    ("method", "changes", "advice"),
    [
        ("index_at", {"u": 160, "v": 60}, "send (0.500, 0.250)"),
        ("index_at", {"u": -0.1}, "Send fractions"),
        ("index_at", {"v": float("nan")}, "NaN"),
        ("index_at", {"data": "/etc/hostname"}, "$depth_map"),
        ("index_at", {"data": np.asarray(CLOUD)}, "got shape"),
        ("point_crop", {"points": [[0.5, 0.5]]}, "Send 2 to"),
        ("point_crop", {"points": [[0.1, 0.5], [0.9, 0.5]]}, "both x and y"),
        ("point_crop", {"points": [[0.1, 0.5], [0.9]]}, "fractions"),
        ("point_crop", {"points": "[" * 100_000}, "fractions"),
        ("draw_polygon", {"points": [[0.5, 0.5]] * 1001}, "Send 3 to 1,000"),
        ("mask_crop", {"mask": MASK.T}, "same image"),
        ("compute_bbox", {"mask": np.zeros_like(MASK)}, "is empty"),
        ("compute_bbox", {"mask": MASK[::2, ::2]}, "is 120x160"),
        ("compute_bbox", {"mask": SCENE.depth * 5}, "as a depth map does"),
        ("compute_bbox", {"mask": np.where(MASK, np.nan, 0)}, "NaN"),
        ("compute_bbox", {"point_cloud": SCENE.depth}, "N x 3"),
        ("compute_bbox", {"point_cloud": "cloud.npy"}, "'$name'"),
        ("compute_bbox", {"point_cloud": np.full((9, 3), np.nan)}, "finite"),
        ("compute_bbox", {"point_cloud": CLOUD[~MASK.ravel()]}, "has a hole"),
        ("compute_bbox", {"focal_length_px": 0}, "above 0"),
        ("project_3d_points_to_2d", {"points": [[0, 0, -1]]}, "z above 0"),
        ("project_3d_points_to_2d", {"width": 10**400}, "width and height"),
        ("project_2d_points_to_3d", {"points": [[0.5, 0.5], [0.2, 0.1]]}, "multiply x by 320"),
        ("project_2d_points_to_3d", {"points": [[400, 5], [2, 1]]}, "outside"),
        ("project_2d_points_to_3d", {"point_depth": [1, 2, 3]}, "one depth for each"),
        ("project_2d_points_to_3d", {"point_depth": [1, 0]}, "above 0"),
        ("distance_between", {"mask_b": MASK}, "$segmentation_mask_1"),
        ("find_free_space", {"radius": float("inf")}, "finite"),
        ("find_free_space", {"image": IMAGE.resize((32, 24))}, "made from"),
        ("box_fits", {"inner_extent": [1, 2]}, "three sides"),
        ("store_image", {"name": "../x"}, "letters"),
        ("estimate_depth", {"image": Image.new("RGB", (5000, 1))}, "times the other"),
        ("divide", {"b": 0}, "divide by zero"),
        ("power", {"exponent": 1e9}, "finite"),
        ("power", {"base": -1, "exponent": 0.5}, "real"),
        ("slow_greet", {"delay": 1e9}, "600"),
    ],
)
def test_bad_calls_say_what_to_send(method, changes, advice):
    result = run(method, **changes)
    assert result.outcome == "bad_call" and advice in result.text


JUNK = [
    None,
    "",
    "x",
    "[]",
    {},
    [],
    [[]],
    [None],
    True,
    -1,
    1e308,
    float("nan"),
    [[1e308] * 3] * 3,
    np.zeros((0, 3)),
    np.ones((1, 3)),
    np.array([["a"]]),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", GOOD)
def test_no_junk_makes_a_tool_raise(method):
    assert run(method).outcome == "ok"
    for name in GOOD[method][1]:
        for junk in JUNK:
            result = run(method, **{name: junk})
            assert result.outcome in ("ok", "no_result", "bad_call"), (name, junk, result.text)


@pytest.mark.parametrize("method", [name for name, (_, arguments) in GOOD.items() if "image" in arguments])
def test_no_tool_opens_a_path(method, tmp_path):
    IMAGE.save(tmp_path / "photo.png")
    assert run(method, image=str(tmp_path / "photo.png")).outcome == "bad_call"


def test_measured_depth_needs_no_model_and_a_plain_photo_has_none():
    image = IMAGE.copy()
    image.info["depth"] = np.where(MASK, np.nan, SCENE.depth)
    result = call(DEPTH, "estimate_depth_with_pointcloud", image=image)
    assert list(result.variables) == ["depth_map", "focal_length_px", "point_cloud"]
    assert result.value["point_cloud"].camera == CAMERA and result.value["focal_source"] == "calibration"
    assert f"320x240 image: {(~MASK).sum():,} points" in result.text and "240x320" in result.text
    picture = np.asarray(result.image[0], int)
    assert not picture[MASK].any() and not result.value["depth_map"][MASK].any()
    assert picture[0, 0, 0] > picture[0, 0, 2] and picture[-1, -1, 0] < picture[-1, -1, 2]  # far is red
    assert call(DEPTH, "estimate_depth", image=Image.new("RGB", (8, 8))).outcome == "no_result"


def test_the_box_tool_reports_a_known_box():
    result = run("compute_bbox")
    value = json.loads(json.dumps(result.value))
    assert value["extent"] == pytest.approx([0.12, 0.09, 0.07], rel=0.02) and not value["degenerate"]
    assert SCENE.on_floor(value["centre"]) == pytest.approx([-0.12, 0, 0.045], abs=0.002)
    rows, columns = np.nonzero(MASK)
    pixels = np.array(value["obb_corners_2d"]) * CAMERA.size
    assert [*pixels.min(0), *pixels.max(0)] == pytest.approx(
        [columns.min(), rows.min(), columns.max(), rows.max()], abs=2
    )
    assert list(result.variables) == ["obb_corners_3d", "obb_corners_2d", "extent", "edges"]
    assert f"/{len(CLOUD)} points" in result.text and "$" not in result.text and not result.image
    with pytest.raises(ConfigError, match="auto"):
        BoundingBoxTool(upright="yes")


def test_a_bare_cloud_in_any_order_is_seen_by_a_centred_camera():
    scene = make_scene(camera=Camera.centred(400, 320, 240))
    bare = np.random.default_rng(0).permutation(
        np.vstack([np.asarray(scene.cloud), [[np.nan] * 3, [0, 0, -1]]])
    )
    result = run("compute_bbox", point_cloud=bare, mask=scene.masks[0].astype(np.uint8) * 255)
    assert result.value["mask_points"] == scene.masks[0].sum()
    assert result.value["extent"] == pytest.approx([0.12, 0.09, 0.07], rel=0.02)


def test_a_flat_patch_is_called_degenerate():
    patch = np.zeros_like(MASK)
    patch[200:230, 20:60] = True
    assert "degenerate" in run("compute_bbox", mask=patch).text


def test_index_at_reads_maps_images_and_clouds():
    assert run("index_at", u=0.1, v=1).value == SCENE.depth[239, 32]
    assert run("index_at", data=IMAGE, u=0, v=0).value == [120, 120, 120]
    assert CAMERA.project(run("index_at", data=CLOUD).value) == pytest.approx([160, 120], abs=1e-3)
    assert run("index_at", data=CLOUD[:5]).outcome == "no_result"
    assert run("index_at", data=[[1, 2], [3, 4.25]]).text == "The value at (0.500, 0.500) is 4.25."


def test_a_crop_keeps_its_true_place_in_space():
    result = run("point_crop")
    assert (
        "(32, 48) to (160, 240): 128x192" in result.text and "$cropped_image (image, 128x192)" in result.text
    )
    cloud = call(DEPTH, "estimate_depth_with_pointcloud", image=result.value).value["point_cloud"]
    assert np.allclose(cloud[0], CLOUD[48 * 320 + 32])


def test_mask_crop_whitens_the_rest_and_drawing_leaves_the_input_alone():
    before = IMAGE.tobytes()
    white = (np.asarray(run("mask_crop").variables["masked_crop"]) == 255).all(axis=2)
    assert (~white).sum() == MASK.sum() and white.any()
    assert run("draw_polygon").value.getpixel((160, 24)) == (255, 0, 0)
    assert IMAGE.tobytes() == before
    assert "draw_polygon" not in VisionOpsTool(no_output_image=True).get_available_methods()


def test_projections():
    assert run("project_3d_points_to_2d").value.tolist() == [[160, 120], [200, 100], [160, 120]]
    assert run("project_2d_points_to_3d").value.tolist() == [[0, 0, 1], [0.2, -0.1, 2]]
    assert np.allclose(run("project_3d_points_to_2d", points=CLOUD[:2]).value, [[0, 0], [1, 0]], atol=1e-3)
    assert run("project_2d_points_to_3d", point_depth=SCENE.depth).value[1, 2] == SCENE.depth[100, 200]


def test_distances():
    value = run("distance_between").value
    corner = -0.12 + 0.06 * np.cos(np.radians(25)) + 0.035 * np.sin(np.radians(25))
    assert value["gap"] == pytest.approx(0.09 - corner, abs=0.004)
    assert value["centre_distance"] == pytest.approx(np.linalg.norm([0.24, 0.02, 0.02]), abs=0.003)


def test_the_support_plane_gives_heights():
    value = run("find_support_plane").value
    assert value["camera_tilt_degrees"] == pytest.approx(45, abs=0.3)
    assert (np.c_[CLOUD, np.ones(len(CLOUD))] @ value["support_plane"]).max() == pytest.approx(
        0.09, abs=0.002
    )


@pytest.mark.parametrize("noise", [0, 0.003])
def test_free_space_is_on_the_floor_clear_of_objects_and_near_the_wish(noise):
    scene = make_scene(noise=noise)
    wish = CAMERA.project_normalized(scene.origin + scene.to_camera @ [0.12, 0.02, 0])  # under a block
    x, y, z = scene.on_floor(
        run("find_free_space", point_cloud=scene.cloud, near=wish).value["free_point_3d"]
    )
    gap = np.hypot(max(abs(x - 0.12) - 0.03, 0), max(abs(y - 0.02) - 0.05, 0))
    assert abs(z) < 0.002 and 0.045 < gap < 0.06
    assert run("find_free_space").value["free_radius"] > 0.08
    assert run("find_free_space", radius=0.5).outcome == "no_result"


def test_box_fits():
    assert run("box_fits").value["spare"] == pytest.approx([0.5, 0.1, 0.2])
    assert run("box_fits", inner_extent=[3, 3, 3]).text.startswith("No")


def test_visual_io():
    assert run("store_image", name="$scene").variables == {"scene": IMAGE}
    made_up = run("store_image").value
    assert made_up.startswith("var_image_") and len(made_up) == 18 and not run("store_image").image
    assert run("view_image").image == [IMAGE]


def test_a_model_is_told_to_view_an_image_by_its_name():
    with Episode(None, [IMAGE], variables={"made": IMAGE.rotate(90)}, local_tools=[VisualIO()]) as episode:
        store, view = (schema["function"]["parameters"] for schema in episode.schemas())
        assert (store["required"], view["required"]) == (["image_index"], ["image"])
        assert episode.call("visual_io.view_image", {"image": "$made"}).image == [IMAGE.rotate(90)]
        assert episode.call("visual_io.view_image", {"image_index": 0}).image == [IMAGE]


@pytest.mark.parametrize(
    ("method", "text"),
    [
        ("add", "7 + 2 = 9"),
        ("subtract", "7 - 2 = 5"),
        ("multiply", "7 × 2 = 14"),
        ("divide", "7 ÷ 2 = 3.5"),
        ("modulo", "7 mod 2 = 1"),
    ],
)
def test_calculator(method, text):
    result = call(CalculatorTool(), method, a=7, b="2")
    assert (result.text, result.value) == (text, float(text.split()[-1]))


def test_greetings_are_counted():
    tool = GreetingTool()
    assert call(tool, "greet", name="Ada").value == "Hello, Ada! (call #1)"
    assert call(tool, "formal_greet", name="Ada", title="Dr.").value == "Good day, Dr. Ada. (call #2)"
