"""A depth map keeps every finite positive value. Only point clouds end at 100 m."""

import numpy as np
import pytest
from PIL import Image

from tests.robot.fake_robot import FakeRobot, npz
from tests.vision.scenes import call
from toolshed.geometry import Camera
from toolshed.images import attach_depth
from toolshed.tools import real_depth
from toolshed.tools._vision.drawing import draw_depth
from toolshed.tools.depth_estimator import DepthEstimatorTool
from toolshed.tools.mock_robot import MockRobotTool
from toolshed.tools.vision_ops import VisionOpsTool

ROWS = [10_000, 100, 99, 20, 2, np.inf, np.nan, -1]  # sky at the top, and holes at the bottom
DEPTH = np.repeat(np.array(ROWS, np.float32), 20)[:, None].repeat(200, axis=1)
PHOTO, CAMERA = Image.new("RGB", (200, 160)), Camera.centred(100, 200, 160)


@pytest.fixture(params=["estimated", "attached", "mock robot", "robot"])
def measure(request, monkeypatch):
    """A function from the ending of a method's name to its result, for each source of depth."""
    tool, method, arguments = DepthEstimatorTool(model_id=None), "estimate_depth", {"image": PHOTO}
    if request.param == "estimated":
        monkeypatch.setattr(tool, "_has_model", True)
        monkeypatch.setattr(tool, "_estimate", lambda image: (DEPTH, None))
    elif request.param == "attached":
        arguments = {"image": attach_depth(PHOTO, DEPTH, CAMERA)}
    elif request.param == "mock robot":
        tool, method = MockRobotTool(), "get_depth"
        arguments = {"_mock_data": {"mock_depth_map": DEPTH, "mock_focal_length_px": 100}}
    else:
        server = FakeRobot()
        request.addfinalizer(server.stop)
        server.replies["/get_depth"] = npz(depth_map=DEPTH, focal_length_px=100.0, width=200, height=160)
        tool = real_depth.DepthEstimatorTool(server.url)
    return lambda ending="": call(tool, method + ending, **arguments)


def test_the_sky_is_the_farthest_point_of_the_map(measure):
    result = measure()
    read = [
        call(VisionOpsTool(), "index_at", data=result.variables["depth_map"], u=0.5, v=(row + 0.5) / 8).value
        for row in range(8)
    ]
    assert read == [10_000, 100, 99, 20, 2, 0, 0, 0]
    assert "min 2.00 m, max 10000.00 m" in result.text and "37.5% of the pixels have no" in result.text


def test_the_cloud_ends_at_100_m_and_the_reply_says_so(measure):
    result = measure("_with_pointcloud")
    cloud = result.variables["point_cloud"]
    assert set(cloud[:, 2].tolist()) == {99, 20, 2} and result.variables["depth_map"].max() == 10_000
    assert f"{len(cloud):,} points; min 2.00 m, max 99.00 m" in result.text
    assert "25.0% of the pixels are 100 m or more away, up to 10000.00 m" in result.text
    sky = call(VisionOpsTool(), "index_at", data=cloud, u=0.5, v=0)
    assert sky.outcome == "no_result" and "100 m" in sky.text


def test_a_view_from_the_air_has_a_map_and_no_cloud():
    image = attach_depth(PHOTO, np.full((160, 200), 500.0), CAMERA)
    result = call(DepthEstimatorTool(model_id=None), "estimate_depth_with_pointcloud", image=image)
    assert (result.outcome, list(result.variables)) == ("no_result", ["depth_map", "focal_length_px"])
    assert result.variables["depth_map"].min() == 500


def test_the_picture_shows_the_sky_as_far_and_still_tells_near_things_apart():
    sky, _, _, middle, near, hole = np.asarray(draw_depth(DEPTH))[10:120:20, -1].astype(int)
    assert sky[0] > 100 > sky[2] and not hole.any() and np.abs(middle - near).sum() > 200
