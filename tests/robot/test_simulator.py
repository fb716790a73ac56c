"""The simulator's labels, its physics and its HTTP API."""

import contextlib
import http.client
import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.pick_and_place import judge
from tests.robot.layouts import SMALL, from_above, standing
from toolshed.errors import ConfigError, StartError
from toolshed.geometry import cloud_from_depth, select
from toolshed.grasping.gripper import transform
from toolshed.sdk.invoke import invoke
from toolshed.sim import Simulator, make_scene, serve
from toolshed.sim.hand import Hand, Motion
from toolshed.sim.layout import MIN_GAP, Layout, random_layout
from toolshed.sim.shapes import KINDS
from toolshed.sim.world import World
from toolshed.tools.robot import RobotTool

BLOCK = (0.04, 0.06, 0.05)


@pytest.fixture(scope="module")
def scene():
    return make_scene(3, SMALL)


@pytest.fixture(scope="module")
def served():
    with contextlib.closing(Simulator(size=SMALL)) as simulator, serve(simulator) as url:
        yield simulator, url


def test_a_seed_gives_one_scene(scene):
    assert (
        make_scene(3, SMALL).image.tobytes() == scene.image.tobytes() != make_scene(4, SMALL).image.tobytes()
    )


def test_layouts_vary_and_stand_still_and_apart():
    layouts = [random_layout(seed) for seed in range(20)]
    assert {len(layout.objects) for layout in layouts} == {3, 4, 5, 6}
    assert {thing.shape.kind for layout in layouts for thing in layout.objects} == set(KINDS)
    for layout in layouts:
        world, indices = World(layout), range(len(layout.objects))
        world.advance(0.3)
        for index, thing in enumerate(layout.objects):
            np.testing.assert_allclose(world.pose(index)[:3, 3], thing.position, atol=1e-3)
        assert min(world.gap(*pair) for pair in itertools.combinations(indices, 2)) > MIN_GAP - 1e-3


def test_depth_masks_and_boxes_agree(scene):
    cloud = cloud_from_depth(scene.depth, scene.camera)
    table = transform(np.linalg.inv(scene.table_pose), np.asarray(select(cloud, scene.table_mask)))
    assert np.abs(table[:, 2]).max() < 1e-4
    for thing in scene.objects:
        inside = transform(np.linalg.inv(thing.pose), np.asarray(select(cloud, thing.mask)))
        assert (np.abs(inside) < thing.extent / 2 + 1e-4).all()
        assert inside[:, 2].max() > thing.extent[2] / 2 - 1e-3
        np.testing.assert_allclose(
            transform(scene.layout.camera_to_world, thing.corners)[:4, 2], 0, atol=1e-3
        )
    assert min(thing.visible for thing in scene.objects) < 0.7 < max(thing.visible for thing in scene.objects)


def test_a_true_grasp_lifts_its_object(scene, served):
    simulator, _ = served
    simulator.reset(3)
    assert simulator.grasp(scene.true_grasp(1).pose).success and simulator.held() == 1


@pytest.mark.parametrize(
    ("thing", "pose", "message"),
    [
        (standing(BLOCK), from_above(0, 0, 0.03), "holds the object"),
        (standing(BLOCK), from_above(0, 0, 0.08), "closed on nothing"),
        (standing(BLOCK), from_above(0.04, 0, 0.03), "hit something"),
        (standing(BLOCK), from_above(0.2, 0, -0.02), "hit something"),
        (standing(BLOCK, density=25_000, friction=0.5), from_above(0, 0, 0.03), "slipped"),  # 3 kg
        (standing((0.06, 0.06, 0.05), form="cylinder"), from_above(0, 0.035, 0.03), "nothing|slipped"),
        (standing(BLOCK), from_above(2, 0, 0.03), "out of reach"),
    ],
    ids=["good", "too high", "finger on top", "into the table", "heavy", "at the edge", "far"],
)
def test_only_a_good_grasp_holds(thing, pose, message):
    world = World(Layout((thing,)))
    motion = Hand(world).grasp(pose)
    assert any(part in motion.message for part in message.split("|"))
    assert motion.success == (world.pose(0)[2, 3] > 0.2) == (message == "holds the object")


def test_the_robot_tool_stacks_one_block_on_another(served):
    simulator, url = served
    layout = Layout((standing(BLOCK, (-0.1, 0)), standing((0.1, 0.1, 0.04), (0.1, 0), colour="blue")))
    simulator.reset(layout)
    tool, to_camera = RobotTool(url), np.linalg.inv(layout.camera_to_world)
    assert invoke(tool, "capture_image", {}).value["image_shape"] == SMALL
    camera = invoke(tool, "get_depth_with_pointcloud", {}).value["point_cloud"].camera
    assert camera == simulator.truth().camera
    goal = {"placement_point_2d": camera.project_normalized(transform(to_camera, np.array([0.1, 0, 0.04])))}
    assert "holds nothing" in invoke(tool, "place_object_at_2d_location", goal).text

    pose = {"grasp_pose": to_camera @ from_above(-0.1, 0, 0.03)}
    assert invoke(tool, "execute_grasp", pose).value["success"]
    assert "already holds" in invoke(tool, "execute_grasp", pose).text
    assert (
        "still holds" in invoke(tool, "place_object_at_3d_location", {"placement_point_3d": [2, 0, 1]}).text
    )
    assert invoke(tool, "place_object_at_2d_location", goal).value["success"]
    np.testing.assert_allclose(simulator.poses()[0][:3, 3], [0.1, 0, 0.065], atol=0.005)


def send(url, route, body, **headers):
    with contextlib.closing(
        http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)
    ) as connection:
        connection.request("POST", route, body, {"Content-Type": "application/json"} | headers)
        return connection.getresponse().status


@pytest.mark.parametrize(
    ("route", "body", "headers", "status"),
    [
        ("/reset", '{"seed": 1}', {}, 200),
        ("/reset", '{"seed": -1}', {}, 400),
        ("/execute_grasp", "{", {}, 400),
        ("/execute_grasp", "[" * 50_000, {}, 400),
        ("/execute_grasp", '{"grasp_pose": [1, 2]}', {}, 400),
        ("/place_object_at_2d_location", '{"placement_point_2d": [NaN, 0]}', {}, 400),
        ("/reset", " " * 70_000, {}, 413),
        ("/reset", '{"seed": 1}', {"Content-Type": "text/plain"}, 415),
        ("/reset", '{"seed": 1}', {"Host": "other.invalid"}, 403),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_server_checks_its_requests(served, route, body, headers, status):
    assert send(served[1], route, body, **headers) == status


def test_the_server_refuses_a_second_motion(served, monkeypatch):
    simulator, url = served
    started, finish = threading.Event(), threading.Event()
    monkeypatch.setattr(simulator, "place", lambda _: Motion(started.set() or finish.wait(120), ""))
    request = (url, "/place_object_at_3d_location", '{"placement_point_3d": [0, 0, 1]}')
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(send, *request)
        started.wait(120)
        second = send(*request)
        finish.set()
    assert (first.result(), second) == (200, 409)


def test_a_token_is_enforced_and_needed_beyond_loopback(served):
    simulator, taken = served
    with serve(simulator, token="secret") as url:
        assert "refused access" in invoke(RobotTool(url, token="wrong"), "get_depth", {}).text
        assert invoke(RobotTool(url, token="secret"), "get_depth", {}).outcome == "ok"
    with pytest.raises(ConfigError, match="token"), serve(simulator, host="0.0.0.0"):
        pass
    with pytest.raises(StartError, match="--port"), serve(simulator, port=int(taken.rpartition(":")[2])):
        pass


def test_the_command_serves_until_interrupted():
    command = [
        sys.executable,
        "-m",
        "toolshed.sim",
        "--port",
        "0",
        "--size",
        "64",
        "48",
        "--depth-noise",
        "0.01",
    ]

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            tool = RobotTool(process.stdout.readline().split()[-1], read_timeout=120)
            first, second = (tool.get_depth().value["depth_map"] for _ in range(2))
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert np.std((first - second) / first**2) == pytest.approx(0.01 * np.sqrt(2), rel=0.1)


@pytest.mark.parametrize(
    ("target", "other", "held", "verdict"),
    [
        ((0.22, 0, 0.02), (0, 0.1, 0.02), None, "placed"),
        ((0.26, 0, 0.02), (0, 0.1, 0.02), None, "put down too far from the goal"),
        ((0.2, 0, 0.3), (0, 0.1, 0.02), 0, "not on the table"),
        ((0.2, 0, 0.02), (0, 0.13, 0.02), None, "another object disturbed"),
    ],
)
def test_the_benchmarks_judge(target, other, held, verdict):
    before, after = np.tile(np.eye(4), (2, 2, 1, 1))
    before[:, :3, 3], after[:, :3, 3] = [(0, 0, 0.02), (0, 0.1, 0.02)], [target, other]
    assert judge(before, after, 0, np.array([0.2, 0, 0]), held) == verdict
