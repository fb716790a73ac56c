"""The scene tool, against the simulator's truth and a real stereo pair."""

import dataclasses
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import skimage.data
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks.views.poses import stereo_error
from toolshed import Episode, ToolResult
from toolshed.errors import StartError
from toolshed.geometry.poses import angle_between, motion_between, offset_from
from toolshed.geometry.up import shared_up
from toolshed.images import attach_depth, depth_of
from toolshed.sdk.invoke import invoke
from toolshed.sim import make_views
from toolshed.tools.scene import SceneTool
from toolshed.values import safe
from toolshed.web.demo_views import stereo_pair

UP = np.array([0.0, -1, 0])


@pytest.fixture(scope="module")
def views():
    return make_views(1, 3, (480, 360))


@pytest.fixture(scope="module")
def scene(views):
    return safe.loads(safe.dumps(SceneTool().reconstruct(views.images).value))


def errors(poses, truth):
    """The largest, in metres and in degrees."""
    return np.linalg.norm(poses[:, :3, 3] - truth[:, :3, 3], axis=1).max(), max(
        map(angle_between, poses, truth)
    )


def pose(place=(0, 0, 0), turn_right=0, tilt_up=0):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("YX", [turn_right, tilt_up], degrees=True).as_matrix()
    matrix[:3, 3] = place
    return matrix


def test_the_real_stereo_pairs_second_camera_is_found():
    centimetres, degrees = stereo_error(SceneTool(no_output_image=True), stereo_pair())
    assert centimetres < 1 and degrees < 1


def test_simulated_views_are_joined_on_their_table(views, scene):
    metres, degrees = errors(scene["poses"], views.poses)
    assert metres < 0.02 and degrees < 2
    assert np.array_equal(scene["poses"][0], np.eye(4)) and scene["up"] @ views.up > np.cos(np.radians(2))
    heights = scene["points"] @ views.up
    assert np.mean(np.abs(heights - np.median(heights)) < 0.015) > 0.6


def test_an_object_is_at_one_place_whichever_view_shows_it(views, scene):
    thing = max(range(len(views.names)), key=lambda n: min((labels == n).sum() for labels in views.labels))
    for index, labels in enumerate(views.labels):
        found = SceneTool().locate(scene, index, mask=labels == thing).value["position"]
        assert np.linalg.norm(found - views.centres[thing]) < 0.04
    x, y = (views.camera.project(views.centres[thing]) + 0.5) / views.camera.size
    seen = views.camera.project(SceneTool().locate(scene, 0, x, y).value["position"])
    assert seen == pytest.approx(views.camera.project(views.centres[thing]), abs=0.01)


def test_estimated_depth_is_brought_to_one_scale(views):
    """Each view's depth is off by its own factor, and bent by 5%. The factors' geometric mean is 1."""
    bend = 1 + 0.05 * np.sin(np.arange(480) / 70)[None] * np.cos(np.arange(360) / 50)[:, None]
    depths = iter(
        depth_of(image) * scale * bend for image, scale in zip(views.images, (1.5, 1, 1 / 1.5), strict=True)
    )
    about = {"camera": dataclasses.asdict(views.camera), "focal_source": "calibration"}
    tool = SceneTool()
    tool._depth = SimpleNamespace(
        estimate_depth=lambda *_, **__: ToolResult(about | {"depth_map": next(depths)})
    )
    result = tool.reconstruct([Image.fromarray(np.asarray(image)) for image in views.images])
    metres, degrees = errors(result.value["poses"], views.poses)
    assert metres < 0.03 and degrees < 2 and "estimated depth" in result.text
    for found, image in zip(result.value["depth_maps"], views.images, strict=True):
        assert np.median(found) == pytest.approx(np.median(depth_of(image)), rel=0.05)


def test_views_of_another_place_are_refused_although_they_share_a_poster(views):
    def with_poster(image):
        copy, depth = image.copy(), depth_of(image).copy()
        copy.paste(Image.fromarray(skimage.data.astronaut()).resize((130, 130)), (0, 0))
        depth[:130, :130] = 0.5
        return attach_depth(copy, depth, views.camera)

    other = make_views(2, 1, (480, 360)).images[0]
    result = SceneTool().reconstruct([with_poster(views.images[0]), with_poster(other), views.images[1]])
    assert (result.outcome, result.value) == ("no_result", {"groups": [[0, 2], [1]]})
    assert "[0, 2]" in result.text and not result.variables


def test_blank_mirrored_and_depthless_images_give_no_pose(views):
    first, tool = views.images[0], SceneTool()
    mirrored = attach_depth(
        first.transpose(Image.Transpose.FLIP_LEFT_RIGHT), depth_of(first)[:, ::-1], views.camera
    )
    for second in (Image.new("RGB", first.size, "white"), Image.new("RGB", (1, 1)), mirrored):
        assert tool.reconstruct([first, second]).outcome == "no_result"
    result = tool.reconstruct([Image.fromarray(np.asarray(first))] * 2)
    assert result.outcome == "no_result" and "model_id" in result.text


def test_an_episode_joins_its_inputs_and_not_the_pictures_of_tools(views):
    with Episode(None, views.images[:2], local_tools=[SceneTool()]) as episode:
        assert episode.call("scene.reconstruct", {"images": [1]}).value["image_indices"] == [1]
        assert episode.num_images == 3
        assert episode.call("scene.reconstruct").value["image_indices"] == [0, 1]
        stored = {"reconstruction": "$reconstruction"}
        motion = episode.call("scene.camera_motion", stored | {"from_index": 1, "to_index": 0}).value
        true = motion_between(views.poses[1], views.poses[0], views.up)
        assert motion == pytest.approx(dataclasses.asdict(true), rel=0.1, abs=0.5)
        assert motion["right"] == pytest.approx(true.right, abs=0.02)
        episode.call("scene.locate", stored | {"image_index": 1, "x": 0.5, "y": 0.5})
        (picture,) = episode.call("scene.view_from_above", stored | {"points": ["$position"]}).image
        assert (np.asarray(picture) == (255, 0, 0)).all(axis=2).sum() > 100


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("reconstruct", {"images": []}, "1 to 64"),
        ("reconstruct", {"images": [0, 0], "_images": [None]}, "twice"),
        ("reconstruct", {"images": [-1], "_images": [None]}, "no image -1"),
        ("reconstruct", {"images": ["/photo.png"]}, "no image"),
        ("camera_motion", {"from_index": 0, "to_index": 7}, "[0, 1, 2]"),
        (
            "camera_motion",
            {"from_index": 0, "to_index": 1, "reconstruction": {"groups": []}},
            "$reconstruction",
        ),
        ("locate", {"image_index": 0, "x": 0.5}, "both x and y"),
        ("locate", {"image_index": 0, "x": 240, "y": 180}, "(0.500, 0.500)"),
        ("locate", {"image_index": 0, "mask": np.ones((4, 4))}, "same image"),
        ("direction", {"position": [0, 0], "facing": [0, 0, 1], "target": [1, 0, 0]}, "[x, y, z]"),
    ],
)
def test_bad_calls_name_their_cause(scene, method, arguments, cause):
    given = {} if method == "reconstruct" else {"reconstruction": scene}
    result = invoke(SceneTool(), method, given | arguments)
    assert result.outcome == "bad_call" and cause in result.text


def test_motion_is_told_in_level_terms_even_when_the_camera_looks_down():
    motion = motion_between(pose(tilt_up=-50), pose((1, -0.5, 2), turn_right=30, tilt_up=-40), UP)
    assert dataclasses.astuple(motion)[:6] == pytest.approx((1, 2, 0.5, 5.25**0.5, 30, 10))
    straight_down = motion_between(pose(tilt_up=-90), pose((0, 0, 1), -120, -90), UP)
    assert (straight_down.forward, straight_down.turn_right) == pytest.approx((1, -120))


def test_directions_are_those_of_someone_who_stands_there(scene):
    def ask(target):  # from 2 m ahead of the camera, looking back at it
        return SceneTool().direction(scene | {"up": UP}, [0, 0, 2], [0, -3, 0], target)

    found = ask([2, 0, 1]).value
    assert (found["side"], found["quadrant"], round(found["angle"])) == ("left", "front-left", -63)
    assert (ask([-1, 0, 5]).value["side"], ask([-1, 0, 5]).value["quadrant"]) == ("back", "back-right")
    assert ask([0, 1, 2]).outcome == "no_result"


def test_motions_and_directions_do_not_depend_on_the_worlds_frame():
    rng = np.random.default_rng(0)
    for _ in range(30):
        world, places = pose(rng.normal(size=3), *rng.uniform(-180, 180, 2)), rng.normal(size=(3, 3))
        start, end = (pose(place, rng.uniform(-180, 180), rng.uniform(-70, 70)) for place in places[:2])
        up, elsewhere = world[:3, :3] @ UP, places @ world[:3, :3].T + world[:3, 3]
        moved = dataclasses.astuple(motion_between(world @ start, world @ end, up))
        assert moved == pytest.approx(dataclasses.astuple(motion_between(start, end, UP)))
        assert offset_from(*elsewhere, up) == pytest.approx(offset_from(*places, UP))


def test_without_a_level_surface_up_comes_from_how_the_camera_turned():
    up, source = shared_up(np.array([pose(turn_right=turn, tilt_up=-35) for turn in (0, 30, 60)]), [None] * 3)
    assert source == "upright_cameras" and up @ UP > np.cos(np.radians(3))


def fake_depth_anything_3(monkeypatch, folder, views, poses, unit=1.0):
    """A stand-in that answers in the layout of the model's `Prediction`, in a world of its own."""
    small = views.camera.resized(252, 196)
    depths = [np.asarray(Image.fromarray(depth_of(one)).resize(small.size, 0)) / unit for one in views.images]
    extrinsics = np.linalg.inv(pose((1, 2, 3), 40, 10) @ poses)[:, :3]
    extrinsics[:, :, 3] /= unit
    intrinsics = np.array([[[small.fx, 0, 126], [0, small.fy, 98], [0, 0, 1]]] * len(poses))
    prediction = SimpleNamespace(
        depth=np.array(depths), extrinsics=extrinsics, intrinsics=intrinsics, is_metric=int(unit == 1)
    )
    model = SimpleNamespace(inference=lambda image: prediction, to=lambda device: model, eval=lambda: model)
    api = SimpleNamespace(DepthAnything3=SimpleNamespace(from_pretrained=lambda folder: model))
    monkeypatch.setitem(sys.modules, "depth_anything_3", SimpleNamespace(api=api))
    monkeypatch.setattr("toolshed.tools._scene.depth_anything_3.pick_device", lambda device: "cpu")
    (folder / "model.safetensors").write_bytes(b"fake")
    return SceneTool("depth_anything_3", str(folder))


def test_the_feed_forward_models_poses_are_converted_scaled_and_checked(views, monkeypatch, tmp_path):
    photos = [Image.fromarray(np.asarray(image)) for image in views.images]
    found = fake_depth_anything_3(monkeypatch, tmp_path, views, views.poses).reconstruct(photos).value
    assert found["poses"] == pytest.approx(views.poses, abs=1e-6)
    assert dataclasses.astuple(found["cameras"][1]) == pytest.approx(dataclasses.astuple(views.camera))

    relative = fake_depth_anything_3(monkeypatch, tmp_path, views, views.poses, unit=3.0)
    assert relative.reconstruct([views.images[0], *photos[1:]]).value["poses"] == pytest.approx(
        views.poses, abs=0.005
    )
    assert invoke(relative, "reconstruct", {"images": photos}).outcome == "fault"

    made_up = np.array([*views.poses[:2], views.poses[2] @ pose((0.1, 0, 0))])
    result = fake_depth_anything_3(monkeypatch, tmp_path, views, made_up).reconstruct(photos)
    assert (result.outcome, result.value) == ("no_result", {"groups": [[0, 1], [2]]})


def test_the_feed_forward_back_end_says_how_to_build_its_environment():
    with pytest.raises(StartError, match="toolshed env create scene"):
        SceneTool("depth_anything_3")
