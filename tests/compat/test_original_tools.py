"""The original's functions keep their arguments, values, variables and the order of their replies' facts."""

import re

import pytest

from tests.vision.scenes import call, make_scene
from toolshed import get_tool_class, list_available_tools
from toolshed.tools.schema import describe_class

LENS = "focal_length_px:number width:integer height:integer"
POINTER = {"detect_one": "image obj_name", "detect_all": "image obj_name"}
DEPTH = {"estimate_depth": "image", "estimate_depth_with_pointcloud": "image"}
ROBOT = {
    **dict.fromkeys(("capture_image", "get_depth", "get_depth_with_pointcloud"), ""),
    "place_object_at_2d_location": "placement_point_2d:array",
}
ARGUMENTS = {
    "vlm": POINTER,
    "roborefer": POINTER,
    "sam2": {"segment_from_point": "image x:number y:number", "segment_from_points": "image points:array"},
    "depth_estimator": DEPTH,
    "real_depth_estimator": DEPTH,
    "bounding_box": {"compute_bbox": "point_cloud mask focal_length_px:number"},
    "grasp_generator": {"compute_grasp": "point_cloud mask image focal_length_px:number"},
    "vision_ops": {
        "index_at": "data u:number v:number",
        "point_crop": "image points:array",
        "mask_crop": "image mask",
        "draw_polygon": "image points:array",
        "project_3d_points_to_2d": f"points:array {LENS}",
        "project_2d_points_to_3d": f"points:array point_depth:array {LENS}",
    },
    "visual_io": {"store_image": "image name", "view_image": "image"},
    "code_executor": {"exec": "code variables:object", "eval": "expression variables:object"},
    "calculator": {
        **dict.fromkeys(("add", "subtract", "multiply", "divide", "modulo"), "a:number b:number"),
        "power": "base:number exponent:number",
    },
    "greeting": {"greet": "name", "formal_greet": "name title", "slow_greet": "name delay:number"},
    "robot": ROBOT | {"execute_grasp": "grasp_pose"},
    "mock_robot": ROBOT | {"execute_grasp": "grasp_pose"},
}

SCENE = make_scene()
IMAGE, SPACE = SCENE.image, {"point_cloud": SCENE.cloud, "mask": SCENE.masks[0], "focal_length_px": 400}
CAMERA = {"focal_length_px": 400, "width": 320, "height": 240}
SIZE = "depth_map focal_length_px width height"
METRES = r"min \d\.\d\d m.*max \d\.\d\d m.*mean \d\.\d\d m"
#: The function, its arguments, the keys of its value, its variables, whether it has an image, and its text.
REPLIES = [
    (
        *("depth_estimator.estimate_depth", {"image": IMAGE}, SIZE, "depth_map focal_length_px", True),
        rf"320x240.*400\.0 px.*{METRES}.*\$depth_map \(.*240x320\).*\$focal_length_px",
    ),
    (
        *("depth_estimator.estimate_depth_with_pointcloud", {"image": IMAGE}, f"{SIZE} point_cloud"),
        *("depth_map focal_length_px point_cloud", True, rf"320x240.*76,800.*{METRES}.*\$point_cloud"),
    ),
    (
        *("bounding_box.compute_bbox", SPACE, *["obb_corners_3d obb_corners_2d extent edges"] * 2, False),
        r"\d+/76800.*\n3D corners.*\n2D corners.*\nEdges.*\nExtent.*\nVolume: \d\.\d{3}",
    ),
    (
        *("grasp_generator.compute_grasp", SPACE | {"image": IMAGE}),
        *("grasp_pose grasp_confidence projected_axes_px", "grasp_pose", True),
        r"(?s)\d\.\d{3}.*\d+/76,?800.*(\(\d\.\d{3}, \d\.\d{3}\).*){5}",
    ),
    (
        *("vision_ops.mask_crop", {"image": IMAGE, "mask": SCENE.masks[0]}, "", "masked_crop", True),
        r"\(\d+, \d+\) to \(\d+, \d+\).*\d+x\d+.*\d\.\d%.*\$masked_crop",
    ),
    (
        *("vision_ops.draw_polygon", {"image": IMAGE, "points": [[0, 0], [1, 0], [1, 1]]}, ""),
        *("drawn_polygon", True, r"3 points.*\$drawn_polygon \(image, 320x240\)"),
    ),
    (
        *("vision_ops.point_crop", {"image": IMAGE, "points": [[0.25, 0.25], [0.5, 0.5]]}, ""),
        *("cropped_image", True, r"\(80, 60\) to \(\d+, \d+\).*\d+x\d+.*2 point.*\$cropped_image"),
    ),
    (
        *("vision_ops.project_3d_points_to_2d", {"points": [[0, 0, 1]], **CAMERA}, ""),
        *("projected_2d_points", False, "1 point"),
    ),
    (
        *("vision_ops.project_2d_points_to_3d", {"points": [[9, 9]], "point_depth": [1], **CAMERA}, ""),
        *("projected_3d_points", False, "1 point"),
    ),
    (
        *("mock_robot.capture_image", {"_mock_data": {"mock_image": IMAGE}}, "image_shape image"),
        *("captured_image", True, "320x240"),
    ),
]


@pytest.mark.parametrize("tool", ARGUMENTS)
def test_functions_take_the_same_arguments(tool):
    listed = {
        method.name: " ".join(
            f"{name}:{schema['type']}".removesuffix(":string") for name, schema in method.properties.items()
        )
        for method in describe_class(get_tool_class(tool)).listed()
    }
    assert {name: listed.get(name) for name in ARGUMENTS[tool]} == ARGUMENTS[tool]


@pytest.mark.parametrize(
    ("function", "arguments", "keys", "variables", "has_image", "text"), REPLIES, ids=[r[0] for r in REPLIES]
)
def test_replies(function, arguments, keys, variables, has_image, text):
    tool, method = function.split(".")
    settings = {"model_id": None} if tool == "depth_estimator" else {}
    result = call(get_tool_class(tool)(**settings), method, **arguments)
    assert [key for key in keys.split() if key not in result.value] == []
    assert (list(result.variables), bool(result.image)) == (variables.split(), has_image)
    assert re.search(text, result.text), result.text


def test_unlisted_methods_stay_callable():
    for tool, method in [("vlm", "general_query"), ("roborefer", "general_query")]:
        assert not describe_class(get_tool_class(tool)).methods[method].listed
    assert not describe_class(get_tool_class("robot")).methods["place_object_at_3d_location"].listed


@pytest.mark.parametrize("name", list_available_tools())
def test_every_tool_hands_the_common_options_to_the_base_class(name, monkeypatch):
    options = {"no_output_image": True, "no_output_vars": True, "exclude_methods": ["a"]}
    options |= {"exclude_behavior": "silent", "wording": "words.yaml"}

    def stop(self, *args, **given):
        raise InterruptedError(dict(zip(options, args, strict=False)) | given)

    monkeypatch.setattr("toolshed.tools.base.BaseTool.__init__", stop)
    with pytest.raises(InterruptedError) as stopped:
        get_tool_class(name)(**options)
    assert stopped.value.args[0] == options
