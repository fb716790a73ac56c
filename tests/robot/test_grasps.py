"""The antipodal planner, judged by the simulator's physics."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tests.robot.layouts import SMALL, standing
from toolshed.errors import ConfigError
from toolshed.geometry import Camera, cloud_from_depth
from toolshed.grasping import collision
from toolshed.grasping.gripper import Gripper, transform
from toolshed.sdk.invoke import invoke
from toolshed.sim import Simulator, make_scene
from toolshed.sim.hand import Hand
from toolshed.sim.layout import Layout
from toolshed.sim.world import World
from toolshed.tools.grasp_generator import GraspGeneratorTool

BLOCK = (0.04, 0.1, 0.06)


def scene_of(*objects, **camera):
    with contextlib.closing(Simulator(Layout(objects, **camera), SMALL)) as simulator:
        return simulator.truth()


def plan(scene, tool=None, **changed):
    cloud = cloud_from_depth(scene.depth, scene.camera)
    given = {"point_cloud": cloud, "mask": scene.objects[0].mask, "image": scene.image}
    return invoke(
        tool or GraspGeneratorTool(), "compute_grasp", given | {"focal_length_px": scene.camera.fx} | changed
    )


def on_table(scene, result):
    return scene.layout.camera_to_world @ np.array(result.value["grasp_pose"])


def lifted(scene, result):
    hand = Hand(World(scene.layout))
    hand.grasp(on_table(scene, result))
    return hand.held


@pytest.fixture(scope="module")
def block():
    return scene_of(standing(BLOCK, yaw=0.5))


def test_a_block_is_held_across_its_narrow_side_near_its_middle(block):
    result = plan(block)
    pose = on_table(block, result)
    assert abs(pose[:3, 0] @ [np.cos(0.5), np.sin(0.5), 0]) > 0.99
    assert np.linalg.norm(transform(pose, np.array([0, 0, Gripper().pad_centre]))[:2]) < 0.012
    assert lifted(block, result) == 0


def test_the_reply_has_five_projected_points_and_an_account_of_the_candidates(block):
    result = plan(block)
    pose = np.array(result.variables["grasp_pose"])
    points = [
        pose[:3, 3] + x * pose[:3, 0] + z * pose[:3, 2]
        for x, z in np.array([(0, 0), (1, 0), (-1, 0), (1, 1), (-1, 1)]) * 0.08
    ]
    np.testing.assert_allclose(result.value["projected_axes_px"], block.camera.project(points))
    printed = np.array(re.findall(r": \((-?\d\.\d{3}), (-?\d\.\d{3})\)", result.text), float)
    np.testing.assert_allclose(printed, block.camera.project_normalized(points), atol=6e-4)
    assert result.value["survivors"] + sum(result.value["rejected"].values()) == 2400
    assert f"{result.value['grasp_confidence']:.3f}" in result.text and "$" not in result.text

    bar = block.camera.project(transform(pose, np.array([0.02, 0, 0.06])))
    red, green, blue = result.image[0].getpixel(tuple(bar.round().astype(int)))
    assert red < 40 < min(green, blue)


def test_sampling_follows_the_seed(block):
    default, per_call = plan(block).value, plan(block, _seed=7).value
    assert default == plan(block).value != per_call == plan(block, GraspGeneratorTool(seed=7)).value


@pytest.mark.parametrize("seed", [0, 4])
def test_cluttered_objects_are_lifted_despite_noise_and_eroded_masks(seed):
    scene = make_scene(seed)
    noise = 0.003 * scene.depth**2 * np.random.default_rng(0).standard_normal(scene.depth.shape)
    cloud = cloud_from_depth(scene.depth + noise, scene.camera)
    results = [
        plan(scene, point_cloud=cloud, mask=ndimage.minimum_filter(thing.mask, 7)) for thing in scene.objects
    ]
    held = [result.outcome == "ok" and lifted(scene, result) == index for index, result in enumerate(results)]
    assert sum(held) >= len(held) - 1


def test_a_bare_array_serves_as_the_cloud(block):
    bare = np.random.default_rng(0).permutation(np.array(cloud_from_depth(block.depth, block.camera)))
    assert lifted(block, plan(block, point_cloud=bare)) == 0


def test_a_bottle_seen_from_its_own_height_is_taken_to_be_round():
    scene = scene_of(standing((0.06, 0.06, 0.2), form="cylinder"), elevation=10, distance=0.7)
    assert lifted(scene, plan(scene)) == 0


def test_a_neighbour_turns_the_grasp():
    scene = scene_of(standing((0.04, 0.05, 0.05)), standing((0.03, 0.06, 0.05), (0.042, 0), colour="blue"))
    result = plan(scene)
    assert abs(on_table(scene, result)[1, 0]) > 0.95 and result.value["rejected"]["scene"] > 0
    assert lifted(scene, result) == 0


def test_a_mask_of_one_face_is_widened():
    scene = scene_of(standing((0.12, 0.04, 0.06)))
    points = transform(scene.layout.camera_to_world, np.asarray(cloud_from_depth(scene.depth, scene.camera)))
    front = scene.objects[0].mask & (points[:, 2] < 0.058).reshape(scene.depth.shape)
    assert plan(scene, GraspGeneratorTool(widen_mask=False), mask=front).outcome == "no_result"
    result = plan(scene, mask=front)
    assert "joined" in result.text and lifted(scene, result) == 0


WALLS = [standing((0.02, 0.1, 0.14), (x, 0), colour="blue") for x in (-0.035, 0.035)]


@pytest.mark.parametrize(
    ("objects", "reason", "advice"),
    [
        ([standing((0.15, 0.15, 0.1))], "too_wide", "too large"),
        ([standing((0.04, 0.04, 0.005))], "support", "too flat"),
        ([standing((0.04, 0.04, 0.04)), *WALLS], "scene", "neighbour"),
    ],
    ids=["wide", "flat", "hemmed in"],
)
def test_no_grasp_is_a_result_that_says_why(objects, reason, advice):
    result = plan(scene_of(*objects), GraspGeneratorTool(max_approach_degrees=15))
    assert result.outcome == "no_result" and result.text.startswith("No collision-free grasps found.")
    assert result.value["rejected"][reason] > 0 and advice in result.text and not result.variables


def test_the_approach_filter_is_a_setting():
    scene = scene_of(standing((0.04, 0.04, 0.15)))
    level = scene.table_pose[:3, 1]
    result = plan(scene, GraspGeneratorTool(approach=level.tolist(), max_approach_degrees=10))
    assert np.array(result.value["grasp_pose"])[:3, 2] @ level > np.cos(np.radians(10.01))
    assert result.value["rejected"]["approach"] > 0 and lifted(scene, result) == 0
    assert "approach" not in plan(scene, GraspGeneratorTool(approach="any")).value["rejected"]


def test_a_narrower_gripper_cannot_hold_the_block(block):
    assert plan(block, GraspGeneratorTool(gripper={"opening": 0.02})).outcome == "no_result"


@pytest.mark.parametrize(
    ("changed", "advice"),
    [
        ({"mask": np.zeros((240, 320), bool)}, "is empty"),
        ({"mask": np.ones((320, 240), bool)}, "same image"),
        ({"mask": np.pad(np.ones((2, 2), bool), ((0, 238), (0, 318)))}, "whole object"),
        ({"point_cloud": np.full((500, 3), np.nan)}, "finite"),
        ({"point_cloud": np.ones((500, 2))}, "N x 3"),
        ({"point_cloud": "cloud.npy"}, "$point_cloud"),
        ({"image": "photo.png"}, "$name"),
        ({"focal_length_px": float("nan")}, "above 0"),
    ],
)
def test_bad_arguments_are_told_what_to_send(block, changed, advice):
    result = plan(block, **changed)
    assert result.outcome == "bad_call" and advice in result.text


@pytest.mark.parametrize("kind", ["wall", "noise", "far", "tiny", "line", "one point"])
def test_odd_clouds_get_an_answer(kind):
    rng, camera, mask = np.random.default_rng(0), Camera.centred(60, 64, 48), np.zeros((48, 64), bool)
    mask[20 : 21 if kind == "line" else 30, 10:50] = True
    depth = {"noise": rng.uniform(0.1, 90, mask.shape), "far": 80, "tiny": 1e-6}.get(kind, 0.5)
    cloud = cloud_from_depth(np.broadcast_to(depth, mask.shape), camera)
    if kind == "one point":
        cloud = np.tile([0, -0.02, 0.5], (100, 1))
    arguments = {
        "point_cloud": cloud,
        "mask": mask,
        "image": Image.new("RGB", (64, 48)),
        "focal_length_px": 60,
    }
    result = invoke(GraspGeneratorTool(samples=300), "compute_grasp", arguments)
    assert result.outcome in ("ok", "no_result"), result.text


@pytest.mark.parametrize(
    "setting",
    [
        {"backend": "magic"},
        {"approach": "up"},
        {"approach": [0, 0, 0]},
        {"samples": 10**9},
        {"seed": -1},
    ],
)
def test_wrong_settings_stop_the_start(setting):
    with pytest.raises(ConfigError, match=r"back ?end|approach|samples|seed"):
        GraspGeneratorTool(**setting)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.integers(0, 10**6))
def test_clearance_agrees_with_sliding_the_boxes_in(seed):
    rng, gripper, pose = np.random.default_rng(seed), Gripper(), np.eye(4)
    pose[:3] = np.column_stack([Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(-1, 1, 3)])
    centres, halves = gripper.boxes()
    swept = centres - np.linspace(0, collision.APPROACH_LENGTH, 16)[:, None, None] * [0, 0, 1]
    for point in rng.uniform((-0.11, -0.035, -0.2), (0.11, 0.035, 0.13), (40, 3)):
        room = collision.clearance(gripper, pose[None], transform(pose, point[None]), between=False)
        assert (room[0] < 0) == (np.abs(point - swept) < halves).all(axis=-1).any()
