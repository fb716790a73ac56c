import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tests.vision.scenes import BLOCKS, CAMERA, make_scene
from toolshed.errors import InputError
from toolshed.geometry import (
    EDGES,
    Camera,
    PointCloud,
    cloud_from_depth,
    find_support,
    fit_box,
    fit_inside,
    fit_object,
    locate,
    select,
)
from toolshed.geometry.boxes import CORNER_SIGNS
from toolshed.geometry.orientation import volumes
from toolshed.values import trusted as codec

quick = settings(max_examples=20, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**31)
TRUE_SIDES = sorted(BLOCKS[0][1], reverse=True)


def turn(rng, count=None):
    return Rotation.from_quat(rng.normal(size=(count, 4) if count else 4)).as_matrix()


def fit(scene, mask, **options):
    return fit_object(scene.cloud, select(scene.cloud, mask), mask, **options)[0]


@quick
@given(seeds)
def test_projection_undoes_back_projection_through_crops_and_resizes(seed):
    rng = np.random.default_rng(seed)
    pixels, depths = rng.uniform(0, 240, (9, 2)), rng.uniform(0.1, 50, 9)
    points = CAMERA.back_project(pixels, depths)
    assert np.allclose(CAMERA.project(points), pixels)
    assert np.allclose(CAMERA.cropped(30, 20, 100, 90).project(points), pixels - [30, 20])
    assert np.allclose(CAMERA.resized(640, 480).project(points), 2 * pixels + 0.5)
    assert np.isnan(CAMERA.project(-points)).all()


@pytest.mark.parametrize("focal", [0, -1, float("nan"), float("inf")])
def test_an_impossible_camera_is_refused(focal):
    with pytest.raises(InputError, match="no camera"):
        Camera.centred(focal, 4, 4)


def test_holes_give_no_points_and_the_rest_keep_their_pixels():
    depth = np.array([[1, 0, np.nan], [np.inf, -1, 2], [100, 3, 99]])
    cloud = cloud_from_depth(depth, Camera.centred(2, 3, 3))
    assert cloud[:, 2].tolist() == [1, 2, 3, 99]
    assert cloud.pixels.tolist() == [0, 5, 7, 8]
    assert locate(np.asarray(cloud), cloud.camera).pixels.tolist() == [0, 5, 7, 8]


def test_a_cloud_keeps_its_camera_only_while_it_holds():
    cloud = make_scene().cloud
    for same in (codec.decode(*codec.encode(cloud)), cloud.copy(), cloud.astype(float), cloud[:, :]):
        assert same.camera == CAMERA and np.array_equal(same.pixels, cloud.pixels)
    near = cloud[cloud[:, 2] < 0.7]
    assert np.allclose(CAMERA.project(near) @ [1, CAMERA.width], near.pixels, atol=0.1)
    for moved in (cloud * 2, cloud[:, ::-1], cloud @ np.eye(3), cloud.T, np.roll(cloud, 1, 0), cloud[3]):
        assert not isinstance(moved, PointCloud) or moved.camera is None


@quick
@given(seeds)
def test_a_cuboid_is_recovered_with_edges_that_agree(seed):
    rng = np.random.default_rng(seed)
    sides, centre = np.sort(rng.uniform(0.05, 2, 3))[::-1], rng.normal(size=3)
    inside = np.vstack([CORNER_SIGNS, rng.uniform(-1, 1, (rng.integers(3000), 3))])
    box = fit_box(centre + inside * sides / 2 @ turn(rng))
    assert np.allclose(box.extent, sides, rtol=1e-4) and np.allclose(box.centre, centre, atol=1e-4)
    assert np.linalg.det(box.rotation) == pytest.approx(1)
    lengths = sorted(np.linalg.norm(box.corners[a] - box.corners[b]) for a, b in EDGES)
    assert np.allclose(lengths, np.repeat(box.extent[::-1], 4))


@quick
@given(seeds, st.sampled_from([4, 5, 12, 100, 1000]))
def test_a_box_holds_every_point_and_no_random_turn_beats_it(seed, count):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(count, 3)) * rng.uniform(0.2, 2, 3) @ turn(rng)
    box = fit_box(points)
    assert (np.abs((points - box.centre) @ box.rotation) <= box.extent / 2 + 1e-9).all()
    assert box.volume <= 1.011 * volumes(points, turn(rng, 2000)).min()


@pytest.mark.parametrize("dimensions", [0, 1, 2])
@pytest.mark.parametrize("count", [1, 3, 500])
def test_a_point_a_line_and_a_plane_are_degenerate(dimensions, count):
    rng = np.random.default_rng(1)
    box = fit_box(rng.uniform(size=(count, 3)) * (np.arange(3) < dimensions) @ turn(rng) + 1)
    assert box.degenerate and np.isfinite(box.corners).all()
    assert np.allclose(box.rotation.T @ box.rotation, np.eye(3))


@pytest.mark.parametrize("scale", [0.3, 1, 20])
@pytest.mark.parametrize("upright", ["auto", True])
def test_one_rule_drops_bleeding_depth_at_every_scale(scale, upright):
    blocks = [(np.multiply(place, scale), np.multiply(sides, scale), angle) for place, sides, angle in BLOCKS]
    scene = make_scene(blocks, distance=0.8 * scale, noise=0.0005)
    loose = ndimage.binary_dilation(scene.masks[0], iterations=2)
    assert fit(scene, loose, upright=upright).extent / scale == pytest.approx(TRUE_SIDES, rel=0.05)
    assert fit(scene, loose, remove_outliers=False, upright=False).extent[0] / scale > 1.5 * TRUE_SIDES[0]


def test_depth_smeared_across_the_edge_is_dropped():
    scene = make_scene()
    scene.depth = ndimage.uniform_filter(scene.depth, 3)  # as a depth model blurs
    assert fit(scene, scene.masks[0]).extent == pytest.approx(TRUE_SIDES, rel=0.08)


def test_both_halves_of_an_object_cut_by_an_occluder_are_kept():
    scene = make_scene([((0, 0), (0.3, 0.05, 0.06), 0), ((0.03, -0.1), (0.06, 0.02, 0.25), 0)])
    assert ndimage.label(scene.masks[0])[1] == 2
    assert fit(scene, scene.masks[0]).extent == pytest.approx([0.3, 0.06, 0.05], rel=0.04)


def test_an_upright_box_includes_the_unseen_foot():
    scene = make_scene([((0, 0), (0.12, 0.09, 0.05), 20)], tilt=90)
    assert fit(scene, scene.masks[0], upright=False).degenerate
    assert fit(scene, scene.masks[0], upright=True).extent == pytest.approx([0.12, 0.09, 0.05], rel=0.03)


def test_a_large_mask_is_sampled_and_still_held_whole():
    scene = make_scene([((0, 0), (0.3, 0.2, 0.15), 30)])
    points = select(scene.cloud, scene.masks[0])
    box, kept = fit_object(scene.cloud, points, scene.masks[0])
    assert kept == len(points) > 20_000
    assert box.extent == pytest.approx([0.3, 0.2, 0.15], rel=0.01)


@pytest.mark.parametrize(("tilt", "wall"), [(15, 0.2), (45, 0.1), (70, None), (90, None)])
def test_up_is_the_floors_normal_even_where_a_wall_is_larger(tilt, wall):
    scene = make_scene(tilt=tilt, wall=wall, noise=0.002)
    plane = find_support(scene.cloud)
    assert plane.normal @ scene.to_camera[:, 2] > np.cos(np.radians(1))
    assert plane.offset == pytest.approx(0.8 * np.sin(np.radians(tilt)), abs=0.005)


def test_scattered_points_have_no_support():
    assert find_support(np.random.default_rng(0).uniform(1, 3, (5000, 3))) is None


@pytest.mark.parametrize(
    ("inner", "outer", "askew"),
    [
        ((3, 1, 2), (1, 2, 3), False),
        ((1.3, 0.05, 0.9), (1, 1, 1), True),  # along a face's diagonal
        ((1.6, 0.02, 0.02), (1, 1, 1), True),  # along the space diagonal
        ((1.75, 0.0, 0.0), (1, 1, 1), None),
        ((1.01, 1, 1), (1, 1, 1), None),
    ],
)
def test_fit_inside(inner, outer, askew):
    found = fit_inside(inner, outer)
    assert (found and found[1]) is askew
