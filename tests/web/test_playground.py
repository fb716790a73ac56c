"""The playground: its forms and scenes, its episode over HTTP, and its page with real SAM 2."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.runtime.fake_tools import wait_until
from tests.web.local_tools import LocalToolkit
from toolshed import BaseTool, ToolFault, ToolResult, get_tool_class, tool_method
from toolshed.demo_photo import motorcycle
from toolshed.geometry import Camera, cloud_from_depth
from toolshed.grasping.gripper import Gripper
from toolshed.sdk.schema import describe_class
from toolshed.web.playground import bench as playground
from toolshed.web.playground import scene as playground_scene
from toolshed.web.playground.forms import marks, pick
from toolshed.web.playground.scene import scene_of, shape_of


@pytest.mark.parametrize(
    ("function", "kind", "fields"),
    [
        ("sam2.segment_from_point", "point", ["x", "y"]),
        ("sam2.segment_from_points", "points", ["points"]),
        ("sam2.segment_from_box", "box", ["box"]),
        ("vision_ops.index_at", "point", ["u", "v"]),
        ("vision_ops.find_free_space", "point", ["near"]),
        ("mock_robot.place_object_at_2d_location", "point", ["placement_point_2d"]),
        ("vision_ops.project_2d_points_to_3d", None, None),  # its points are pixels
        ("vision_ops.project_3d_points_to_2d", None, None),
        ("calculator.add", None, None),
    ],
)
def test_a_click_fills_only_fields_that_take_fractions_of_the_image(function, kind, fields):
    tool, method = function.split(".")
    found = pick(describe_class(get_tool_class(tool)).methods[method].properties)
    assert (found and (found["kind"], list(found["fields"]))) == (kind and (kind, fields))


def test_a_large_cloud_is_thinned_and_keeps_its_colours(monkeypatch):
    monkeypatch.setattr(playground_scene, "MOST_POINTS", 500)
    camera, depth = Camera.centred(50, 60, 40), np.full((40, 60), 2.0)
    depth[:5] = 0
    colours = np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8)
    scene = scene_of(cloud_from_depth(depth, camera), Image.fromarray(colours))
    count = scene.view["points"]
    assert 100 < count <= 500 < scene.view["total"] == 35 * 60
    columns, rows = (
        camera.project(np.frombuffer(scene.data, "<f4", count * 3).reshape(-1, 3)).round().astype(int).T
    )
    assert scene.data[count * 12 :] == colours[rows, columns].tobytes()


def test_a_grasp_is_drawn_from_its_pose_along_its_approach():
    pose = np.array([[0, 0, 1, 1], [1, 0, 0, 2], [0, 1, 0, 3], [0, 0, 0, 1]])  # it approaches along x
    stem, _, left, right = np.array(shape_of("grasp_pose", pose)["lines"])
    hand = Gripper()
    assert np.allclose(stem, [(1, 2, 3), (1 + hand.palm_front, 2, 3)], atol=1e-4)
    tips = [(1 + hand.reach, 2 + side * hand.opening / 2, 3) for side in (-1, 1)]
    assert np.allclose([left[1], right[1]], tips, atol=1e-4)


def test_a_bare_cloud_with_holes_is_a_scene():
    points = np.random.default_rng(0).random((300, 3))
    points[:50, 1] = np.nan
    assert len(scene_of(points, None).data) == 250 * 15


@pytest.mark.parametrize(
    "value",
    [
        "text",
        None,
        [[1, 2], [3]],
        [{"box": "x"}],
        [["a", "b"]],
        np.full((4, 4), np.nan),
        np.zeros(()),
        [2**80],
    ],
)
def test_other_values_are_no_scene_shape_or_mark(value):
    assert (scene_of(value, None), shape_of("corners_3d", value), marks("a_detections", value)) == (
        None,
        None,
        [],
    )


class FakeMasks(BaseTool):
    def get_name(self):
        return "masks"

    @tool_method(pure=True, stores=("mask",))
    def middle(self, image: Image.Image):
        mask = np.zeros(image.size[::-1], bool)
        mask[200:260, 330:400] = True
        return ToolResult(text="<b>done</b>", image=image.rotate(180), variables={"mask": mask})

    @tool_method()
    def break_down(self):
        raise ToolFault("the camera is unplugged")


def test_results_pass_from_tool_to_tool_and_boxes_stay_with_their_cloud(serve, api, monkeypatch):
    tools = FakeMasks(), get_tool_class("depth_estimator")(model_id=None), get_tool_class("bounding_box")()
    client = api(serve(toolkit=LocalToolkit(*tools)))
    key = client.post("playground").json()["id"]

    def call(name, **arguments):
        return client.post(f"playground/{key}/calls", json={"name": name, "arguments": arguments}).json()

    client.post(f"playground/{key}/images", json={"ids": [client.post("images/example").json()["id"]]})
    call("masks.middle", image_index=0)
    for _ in range(2):
        call("depth_estimator.estimate_depth_with_pointcloud", image_index=0)
    state = call(
        "bounding_box.compute_bbox",
        point_cloud="$point_cloud_1",
        mask="$mask",
        focal_length_px="$focal_length_px",
    )
    assert [[shape["kind"] for shape in scene["shapes"]] for scene in state["scenes"]] == [["box"], []]
    assert [image["photo"] for image in state["images"]] == [0, 0, 0, 0]
    assert {"point_cloud", "point_cloud_1", "mask", "extent"} < {each["name"] for each in state["variables"]}
    scene = state["scenes"][0]
    assert len(client.get(f"playground/{key}/scenes/{scene['id']}").content) == 15 * np.count_nonzero(
        motorcycle()[1]
    )

    assert (
        "Did you mean '$mask'"
        in call("bounding_box.compute_bbox", point_cloud="$masks", mask="", focal_length_px=1)["calls"][-1][
            "text"
        ]
    )
    assert call("masks.break_down")["calls"][-1]["outcome"] == "fault"
    assert call("masks.middle", image_index=99)["calls"][-1]["outcome"] == "bad_call"
    monkeypatch.setattr(playground, "MOST_CALLS", 7)
    assert "Start over" in call("masks.middle", image_index=0)["error"]
    assert len(client.get("playground", params={"bench": key}).json()["calls"]) == 7
    assert client.delete(f"playground/{key}").json()["calls"] == []
    assert "started over" in client.get(f"playground/{key}/scenes/{scene['id']}").json()["error"]


def test_without_tools_the_playground_says_how_to_get_some(serve, api):
    assert "toolshed ui --config" in api(serve()).get("playground/tools").json()["error"]


@pytest.mark.slow
def test_a_click_segments_the_demo_photo_and_its_box_turns_in_3d(vision_toolkit, serve, api, page):
    from playwright.sync_api import expect

    def choose(name):
        page.get_by_role("button", name=name, exact=True).click()

    def view():
        return np.asarray(
            Image.open(io.BytesIO(page.locator(".space canvas").screenshot())).convert("RGB")
        ).astype(int)

    server, latest = serve(toolkit=vision_toolkit), page.locator(".call").first
    page.goto(server.url + "#/playground")
    choose("Use the demo photo")
    expect(page.locator(".picture")).to_be_visible()
    page.locator("[name=x]").fill("<b>")
    page.locator("[name=y]").fill("0.5")
    choose("Run")
    expect(page.get_by_role("alert")).to_contain_text("x must be a number")

    size = page.locator(".picture").bounding_box()
    page.locator(".picture").click(
        position={"x": 0.55 * size["width"], "y": 0.38 * size["height"]}
    )  # the red tank
    expect(latest).to_contain_text("$segmentation_mask", timeout=300_000)
    state = api(server).get("playground", params={"bench": page.evaluate("localStorage.playground")}).json()
    assert state["calls"][0]["arguments"] == pytest.approx(
        {"x": 0.55, "y": 0.38, "image_index": 0}, abs=0.005
    )
    shown = server.site.images.get(state["variables"][0]["image"]["id"])
    mask = np.asarray(shown.convert("L").resize((741, 500))) > 127
    red, green, _ = np.asarray(motorcycle()[0])[mask].mean(axis=0)
    assert 0.003 < mask.mean() < 0.1
    assert red > 1.5 * green
    expect(page.locator(".picture img")).to_have_attribute("src", state["images"][1]["url"])

    choose("estimate_depth_with_pointcloud")
    choose("Run")
    expect(latest).to_contain_text("$point_cloud")
    choose("compute_bbox")
    expect(page.locator("[name=mask]")).to_have_value("$segmentation_mask")
    choose("Run")
    expect(latest).to_contain_text("Fitted a box")
    page.locator(".shapes button", has_text=" × ").click()
    wait_until(lambda: (abs(view() - (255, 176, 32)).sum(axis=2) < 12).sum() > 200)  # the box's lines
    before = view()
    page.locator(".space canvas").drag_to(page.locator(".space canvas"), target_position={"x": 100, "y": 200})
    wait_until(lambda: (abs(view() - before).sum(axis=2) > 30).mean() > 0.2)

    page.reload()
    expect(page.locator(".call")).to_have_count(3)
