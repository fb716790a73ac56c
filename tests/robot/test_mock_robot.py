import numpy as np
import pytest
from PIL import Image

from toolshed.geometry import Camera
from toolshed.images import attach_depth
from toolshed.sdk.invoke import invoke
from toolshed.tools.mock_robot import MockRobotTool
from toolshed.tools.robot import RobotTool, RobotToolWith3dPlacement

IMAGE, DEPTH = Image.new("RGB", (8, 6), "red"), np.full((6, 8), 0.5, np.float32)
SAMPLE = {"mock_image": IMAGE, "mock_depth_map": DEPTH, "mock_focal_length_px": 10.0}


def test_a_model_sees_the_same_functions_as_on_the_real_robot():
    schemas = MockRobotTool().get_openai_schemas()
    assert schemas == RobotToolWith3dPlacement().get_openai_schemas()
    assert len(schemas) == 6 and all(schema["function"]["description"] for schema in schemas)
    assert RobotTool().get_openai_schemas() == schemas[:5]


@pytest.mark.parametrize(
    ("method", "arguments", "text", "seconds"),
    [
        ("execute_grasp", {"grasp_pose": str(list(range(16)))}, "Grasp execution succeeded.", 2.5),
        (
            "place_object_at_2d_location",
            {"placement_point_2d": [0, 1]},
            "Placement execution succeeded.",
            1.8,
        ),
        (
            "place_object_at_3d_location",
            {"placement_point_3d": [0, 0, 1]},
            "Placement execution succeeded.",
            1.8,
        ),
    ],
)
def test_well_formed_motions_succeed(method, arguments, text, seconds):
    result = invoke(MockRobotTool(), method, arguments)
    assert (result.text, result.value["execution_time_s"], result.image) == (text, seconds, [])
    assert invoke(MockRobotTool(), method, dict.fromkeys(arguments, "there")).outcome == "bad_call"


def test_the_sensors_show_the_sample():
    flat = {"mock_depth_map": DEPTH.ravel().tolist(), "image_width": 8, "image_height": 6}
    sample = SAMPLE | flat | {"mock_image": np.asarray(IMAGE), "mock_point_cloud": [[0, 0, 0.5], [1, 0, 0.5]]}
    seen = invoke(MockRobotTool(), "capture_image", {"_mock_data": sample})
    assert (
        seen.value["image_shape"] == (8, 6) and seen.variables["captured_image"].tobytes() == IMAGE.tobytes()
    )
    measured = invoke(MockRobotTool(), "get_depth_with_pointcloud", {"_mock_data": sample}).variables
    assert measured["point_cloud"].tolist() == sample["mock_point_cloud"]
    np.testing.assert_array_equal(measured["depth_map"], DEPTH)


def test_without_mock_data_the_sensors_show_the_episodes_image():
    rgbd = attach_depth(IMAGE, DEPTH, Camera.centred(12, 8, 6))
    assert invoke(MockRobotTool(), "get_depth", {"_images": [rgbd]}).value["focal_length_px"] == 12
    assert invoke(MockRobotTool(), "get_depth", {"_images": [IMAGE]}).outcome == "no_result"


@pytest.mark.parametrize("sample", [None, {"mock_depth_map": DEPTH}, {"mock_image": "photo.png"}])
def test_a_broken_sample_is_a_fault(sample):
    result = invoke(MockRobotTool(), "get_depth", {"_mock_data": sample})
    assert result.outcome == "fault" and "mock_focal_length_px" in result.text
