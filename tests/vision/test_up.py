"""Which way is up, and heights along it, against scenes whose truth is known."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.vision.scenes import CAMERA, make_scene
from toolshed import sim
from toolshed.demo_photo import motorcycle
from toolshed.geometry import cloud_from_depth, select
from toolshed.geometry.boxes import measure_object
from toolshed.geometry.up import find_up
from toolshed.pipelines.annotate.objects import add_box, blank_annotation
from toolshed.records.annotations import completed
from toolshed.tools.bounding_box import BoundingBoxTool

RAYS = CAMERA.back_project(np.indices(CAMERA.size).T, 1.0)


def degrees_between(first, second):
    return np.degrees(np.arccos(np.clip(first @ second, -1, 1)))


def height_of(cloud, mask, up):
    return measure_object(cloud, select(cloud, mask), mask).height(up)


def room(*planes, pitch=0.0, yaw=0.0):
    """What a camera sees of planes, each a normal and a distance in the frame of a level camera."""
    turn = Rotation.from_euler("yx", [yaw, pitch], degrees=True)
    with np.errstate(divide="ignore"):
        depths = np.array([-distance / (RAYS @ turn.apply(normal)) for normal, distance in planes])
    return cloud_from_depth(np.where(depths > 0, depths, np.inf).min(axis=0), CAMERA)


FLOOR, WALL, SIDE_WALL, CEILING = ((0, -1, 0), 1.0), ((0, 0, -1), 3.0), ((-1, 0, 0), 1.0), ((0, 1, 0), 1.5)


@pytest.mark.parametrize("seed", range(4))
def test_up_and_heights_are_the_simulators(seed):
    scene = sim.make_scene(seed, (320, 240))
    cloud = cloud_from_depth(scene.depth, scene.camera)
    up = find_up(cloud).direction
    assert degrees_between(up, scene.table_pose[:3, 2]) < 0.1
    for one in (one for one in scene.objects if one.visible > 0.5):
        assert height_of(cloud, one.mask, up) == pytest.approx(one.extent[2], abs=0.002)


@pytest.mark.parametrize(
    ("tilt", "source"), [(10, "level_surface"), (40, "level_surface"), (55, "assumed_level")]
)
def test_a_noisy_table_before_a_wall_gives_up_and_a_steep_view_is_called_a_guess(tilt, source):
    scene = make_scene(tilt=tilt, noise=0.003, wall=0.2)
    up = find_up(scene.cloud)
    assert up.source == source and degrees_between(up.direction, scene.to_camera[:, 2]) < 0.5
    assert height_of(scene.cloud, scene.masks[0], up.direction) == pytest.approx(0.09, abs=0.008)


@pytest.mark.parametrize("pitch", [10, 0, -10, -20, -30, -40])  # below 0 the camera looks upwards
@pytest.mark.parametrize("yaw", [0, -40])
def test_bare_walls_and_ceilings_are_not_taken_for_the_floor(pitch, yaw):
    assert find_up(room(WALL, pitch=pitch, yaw=yaw)) is None
    assert find_up(room(WALL, SIDE_WALL, CEILING, pitch=pitch, yaw=yaw)) is None


def test_a_small_floor_wins_over_a_large_wall():
    assert degrees_between(find_up(room(FLOOR, WALL, pitch=7)).direction, np.array([0, -0.9925, -0.1219])) < 1


def test_there_is_no_up_from_above_in_clutter_or_where_a_ramp_rivals_the_floor():
    assert find_up(make_scene(tilt=85).cloud) is None
    assert find_up(np.random.default_rng(0).uniform(1, 3, (5000, 3))) is None
    assert find_up(np.ones((5000, 3))) is None and find_up(np.ones((3, 3))) is None
    ramp = (0, -np.cos(0.35), -np.sin(0.35)), np.cos(0.35) + 2.7 * np.sin(0.35)  # it starts 2.7 m ahead
    assert find_up(room(FLOOR, ramp, pitch=20)) is None


def test_a_leaning_or_floating_object_has_its_own_height():
    depth = np.full((240, 320), np.inf)
    depth[150:] = 1 / RAYS[150:, :, 1]  # a floor 1 m below the camera
    mask = np.zeros(depth.shape, bool)
    mask[40:121, 100:200] = True
    depth[mask] = np.broadcast_to(np.linspace(4, 5, 240)[:, None], depth.shape)[mask]
    cloud = cloud_from_depth(depth, CAMERA)
    truth = np.ptp(select(cloud, mask)[:, 1])
    assert height_of(cloud, mask, np.array([0, -1.0, 0])) == pytest.approx(truth, rel=0.03)


@pytest.mark.parametrize(("gap", "caveats"), [(0, []), (0.15, ["unseen_foot"]), (0.4, [])])
def test_a_height_that_takes_in_a_gap_below_the_object_is_marked(gap, caveats):
    """A board of 0.7 m stands 4 m ahead, `gap` above a floor that is 1 m below the camera."""
    depth = np.full((240, 320), np.inf)
    depth[150:] = 1 / RAYS[150:, :, 1]
    above_floor = 1 - 4 * RAYS[..., 1]
    mask = (np.abs(RAYS[..., 0]) < 0.1) & (gap <= above_floor) & (above_floor <= gap + 0.7)
    depth[mask] = 4
    found = blank_annotation({"label": "board", "score": 0.9, "box": [0.4, 0.4, 0.6, 0.9]})
    box = BoundingBoxTool().compute_bbox(cloud_from_depth(depth, CAMERA), mask, CAMERA.fx, _up=[0, -1, 0])
    add_box(found, box.value)
    (found,) = completed({"depth": "measured", "objects": [found]})["objects"]
    assert found["size_caveats"] == caveats
    assert found["height"] - found["unseen_foot"] == pytest.approx(0.7, abs=0.03)


def test_the_demo_photos_up_is_its_garage_floors():
    _, depth_mm, camera = motorcycle()
    patches = camera.back_project(np.indices(camera.size).T, depth_mm / 1000)[
        455:495
    ]  # only floor shows here
    floor = patches[patches[..., 2] > 0]
    normal = np.linalg.svd(floor - floor.mean(axis=0), full_matrices=False)[2][2]
    up = find_up(cloud_from_depth(depth_mm / 1000, camera))
    assert up.source == "level_surface" and degrees_between(up.direction, normal * -np.sign(normal[1])) < 2
