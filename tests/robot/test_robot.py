"""The robot's client against a fake server that misbehaves on request."""

import contextlib
import io
import json
import pathlib
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.robot.fake_robot import DEPTH, DONE, FakeRobot, npz
from toolshed.errors import ConfigError
from toolshed.sdk.invoke import invoke
from toolshed.tools._robot import api as robot_api
from toolshed.tools._robot.safety import rigid_pose
from toolshed.tools.real_depth import DepthEstimatorTool
from toolshed.tools.robot import RobotTool

POSE = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0.4], [0, 0, 0, 1]]
WORKSPACE = {"min": [-0.1, -0.1, 0.2], "max": [0.1, 0.1, 0.6]}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLSHED_HOME", str(tmp_path))
    monkeypatch.delenv(robot_api.TOKEN_VARIABLE, raising=False)
    fake = FakeRobot()
    yield fake
    fake.stop()


def grasp(tool, pose=POSE):
    return invoke(tool, "execute_grasp", {"grasp_pose": pose})


@pytest.mark.parametrize("pose", [POSE, json.dumps(POSE), np.ravel(POSE).tolist(), np.array(POSE)])
def test_a_pose_in_any_form_is_sent_as_4x4(server, pose):
    result = grasp(RobotTool(server.url), pose)
    assert server.motions == [("/execute_grasp", {"grasp_pose": POSE})]
    assert result.text.startswith("Grasp execution succeeded.")
    assert (result.value["success"], result.value["execution_time_s"]) == (True, 1.5)
    assert result.variables["captured_image"].size == result.image[0].size == (8, 6)


def test_placements_use_the_routes_and_keys_of_the_api(server):
    tool = RobotTool(server.url + "/arm/")
    invoke(tool, "place_object_at_2d_location", {"placement_point_2d": "[0.25, 0.5]"})
    invoke(tool, "place_object_at_3d_location", {"placement_point_3d": [0, 0.1, 0.5]})
    assert server.motions == [
        ("/arm/place_object_at_2d_location", {"placement_point_2d": [0.25, 0.5]}),
        ("/arm/place_object_at_3d_location", {"placement_point_3d": [0, 0.1, 0.5]}),
    ]


def test_a_failed_grasp_is_an_answer(server):
    server.replies["/execute_grasp"] = npz(success=False, execution_time_s=2, message="It slipped.")
    result = grasp(RobotTool(server.url))
    assert (result.outcome, result.text) == ("ok", "Grasp execution failed. It slipped.")


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.tuples(*[st.floats(-3, 3)] * 3))
def test_a_pose_copied_with_three_decimals_becomes_exact_again(turn):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(turn).as_matrix()
    exact = rigid_pose("pose", pose.round(3).tolist())
    np.testing.assert_allclose(exact.T @ exact, np.eye(4), atol=1e-12)
    np.testing.assert_allclose(exact, pose, atol=2e-3)


@pytest.mark.parametrize(
    ("method", "value", "advice"),
    [
        ("execute_grasp", [1, 2, 3], "4x4 pose"),
        ("execute_grasp", "/some/pose.npy", "4x4 pose"),
        ("execute_grasp", np.full((4, 4), np.nan), "NaN"),
        ("execute_grasp", np.transpose(POSE), "last column"),
        ("execute_grasp", np.diag([1, 1, -1, 1]), "not a rotation"),
        ("execute_grasp", np.diag([1e200, 1, 1, 1]), "not a rotation"),
        ("execute_grasp", np.eye(4), "The hand would be at (0, 0, 0), outside"),
        ("execute_grasp", [*POSE[:2], [0, 0, 1, 0.55], POSE[3]], "The finger tips"),
        ("place_object_at_2d_location", [320, 240], "fractions"),
        ("place_object_at_2d_location", [[0.5, 0.5], [0.1, 0.1]], "Send one"),
        ("place_object_at_2d_location", [0.0, 0.5], "outside the robot's workspace"),
        ("place_object_at_3d_location", [0, 0, 500], "outside the robot's workspace"),
        ("place_object_at_3d_location", [0, 0], "[x, y, z]"),
    ],
)
def test_a_bad_motion_is_refused_before_it_is_sent(server, method, value, advice):
    name = "grasp_pose" if method == "execute_grasp" else f"placement_point_{method.split('_')[3]}"
    result = invoke(RobotTool(server.url, WORKSPACE), method, {name: value})
    assert result.outcome == "bad_call" and advice in result.text
    assert server.motions == []


def test_the_workspace_may_be_in_the_robots_frame(server):
    looking_down = [[1, 0, 0, 0.5], [0, -1, 0, 0], [0, 0, -1, 0.6], [0, 0, 0, 1]]
    tool = RobotTool(server.url, {"min": [0.3, -0.2, 0], "max": [0.7, 0.2, 0.4], "camera_pose": looking_down})
    under_the_table = invoke(tool, "place_object_at_3d_location", {"placement_point_3d": [0, 0, 0.65]})
    assert "(0.5, 0, -0.05)" in under_the_table.text
    assert grasp(tool).outcome == "ok"
    assert invoke(tool, "place_object_at_2d_location", {"placement_point_2d": [0.5, 0.5]}).outcome == "ok"


def trickle(handler):
    with contextlib.suppress(OSError):
        handler.answer(b"", **{"Content-Length": 10**6})
        while not handler.server.stopping.wait(0.02):
            handler.wfile.write(b"x")


LOST_REPLIES = {
    "hangs up": lambda handler: None,
    "cut short": lambda handler: handler.answer(DONE[:50], **{"Content-Length": len(DONE)}),
    "gateway": lambda handler: handler.answer(b"", 504),
    "silent": lambda handler: handler.server.stopping.wait(),
    "trickles": trickle,
}


@pytest.mark.parametrize("how", LOST_REPLIES)
def test_a_lost_reply_is_a_fault_and_holds_back_the_next_motion(server, how, monkeypatch):
    server.replies["/execute_grasp"] = LOST_REPLIES[how]
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    lost = grasp(RobotTool(server.url, motion_timeout=0.3))
    assert lost.outcome == "fault" and "not sent again" in lost.text
    held_back = grasp(RobotTool(server.url))
    assert held_back.outcome == "fault" and "may still be moving" in held_back.text

    now += 0.7
    assert (
        invoke(RobotTool(server.url), "place_object_at_2d_location", {"placement_point_2d": [0, 0]}).outcome
        == "ok"
    )
    assert [path for path, _ in server.motions].count("/execute_grasp") <= 1


@pytest.mark.parametrize(
    ("status", "outcome"), [(400, "bad_call"), (401, "fault"), (500, "fault"), (307, "fault")]
)
def test_an_error_status_is_not_retried_or_followed(server, status, outcome):
    server.replies["/execute_grasp"] = lambda handler: handler.answer(b"no", status, Location="/elsewhere")
    tool = RobotTool(server.url)
    assert grasp(tool).outcome == outcome and len(server.requests) == 1
    del server.replies["/execute_grasp"]
    assert grasp(tool).outcome == "ok"


def test_a_robot_that_is_down_is_a_fault_that_holds_nothing_back(server):
    tool = RobotTool(server.url)
    server.stop()
    for result in (grasp(tool), grasp(tool), invoke(tool, "capture_image", {})):
        assert result.outcome == "fault" and "cannot be reached" in result.text


def watch_overlap(server):
    moving, seen = [], []

    def slow(handler):
        moving.append(handler)
        time.sleep(0.05)
        seen.append(len(moving))
        moving.remove(handler)
        handler.answer(DONE)

    server.replies["/execute_grasp"] = slow
    return seen


def test_separate_clients_move_one_at_a_time(server):
    seen = watch_overlap(server)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(grasp, [RobotTool(server.url) for _ in range(4)]))
    assert [result.outcome for result in results] == ["ok"] * 4 and seen == [1] * 4


def test_on_ray_equal_motions_all_run_in_turn_and_a_lost_one_is_not_retried(
    ray_cluster, server, start_tools_once, tmp_path
):
    config = {"num_actors": 2, "max_retries": 3, "env_vars": {"TOOLSHED_HOME": str(tmp_path)}}
    toolkit = start_tools_once({"robot": config | {"args": {"robot_api_url": server.url}}})
    seen = watch_overlap(server)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(toolkit.robot.execute_grasp, [POSE] * 4))
    assert [result.outcome for result in results] == ["ok"] * 4 and seen == [1] * 4

    server.replies["/execute_grasp"] = LOST_REPLIES["hangs up"]
    lost = toolkit.robot.execute_grasp(POSE)
    assert (lost.outcome, lost.info.attempts, len(server.motions)) == ("fault", 1, 5)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_pickles_in_replies_are_not_loaded(server, tmp_path):
    pickled = np.array([Touches(tmp_path / "loaded")])
    server.replies["/execute_grasp"] = npz(success=True, execution_time_s=1, image=pickled)
    server.replies["/get_depth"] = npz(**DEPTH | {"depth_map": pickled})
    tool = RobotTool(server.url)
    moved = grasp(tool)
    assert moved.value["success"] and moved.image == []
    assert "not pickled" in invoke(tool, "get_depth", {}).text
    assert not (tmp_path / "loaded").exists()


def zipped_zeros():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("depth_map.npy", bytes(2**21))
    return file.getvalue()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"<html>", "no readable NPZ"),
        (npz(**DEPTH)[:200], "no readable NPZ"),
        (npz(**DEPTH | {"width": 9}), "shape"),
        (npz(**DEPTH | {"focal_length_px": np.nan}), "is no camera"),
        (zipped_zeros(), "unpacks to more"),
        (bytes(2**20 + 5), "limit of 1 MB"),
    ],
    ids=["page", "cut", "shape", "nan", "packed", "large"],
)
def test_a_broken_sensor_reply_is_a_fault(server, reply, cause, monkeypatch):
    monkeypatch.setattr(robot_api, "MAX_REPLY_BYTES", 2**20)
    server.replies["/get_depth"] = reply
    result = invoke(RobotTool(server.url), "get_depth", {})
    assert result.outcome == "fault" and cause in result.text


@pytest.mark.parametrize(
    "reply", [npz(**DEPTH), json.dumps(DEPTH, default=np.ndarray.tolist).encode()], ids=["npz", "json"]
)
def test_real_depth_scales_the_sensor_to_the_image(server, reply):
    server.replies["/get_depth"] = reply
    tool = DepthEstimatorTool(server.url)
    result = invoke(tool, "estimate_depth_with_pointcloud", {"image": Image.new("RGB", (16, 12))})
    assert result.value["focal_length_px"] == 20 and result.value["depth_map"].shape == (12, 16)
    assert result.variables["point_cloud"].shape == (192, 3)
    other = invoke(tool, "estimate_depth", {"image": Image.new("RGB", (16, 16))})
    assert other.outcome == "bad_call" and "8x6" in other.text


def test_the_token_comes_from_the_setting_or_the_environment(server, monkeypatch):
    grasp(RobotTool(server.url))
    monkeypatch.setenv(robot_api.TOKEN_VARIABLE, "outer\n")
    grasp(RobotTool(server.url))
    grasp(RobotTool(server.url, token="inner"))
    assert [headers["Authorization"] for *_, headers in server.requests] == [
        None,
        "Bearer outer",
        "Bearer inner",
    ]


@pytest.mark.parametrize(
    "setting",
    [
        {"robot_api_url": "127.0.0.1:8765"},
        {"robot_api_url": "http://127.0.0.1:port"},
        {"motion_timeout": 0},
        {"workspace": {"min": [0, 0, 0]}},
        {"workspace": {"min": [1, 0, 0], "max": [0, 1, 1]}},
        {"workspace": WORKSPACE | {"frame": "base"}},
        {"gripper": {"opening": 80}},
    ],
)
def test_wrong_settings_stop_the_start(setting):
    with pytest.raises(ConfigError, match=next(iter(setting))):
        RobotTool(**setting)
