"""The Playground in Chromium, with tools that run in this process."""

import io
import threading

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.agent.fake_tools import photo
from tests.runtime.fake_tools import wait_until
from tests.web.browser import upload
from tests.web.local_tools import LocalToolkit
from toolshed import BaseTool, ToolResult, get_tool_class, tool_method

pytestmark = pytest.mark.slow


class FakeRuler(BaseTool):
    """Its mask and its cloud each remember the width of their photo."""

    def __init__(self):
        super().__init__()
        self.gate = threading.Event()
        self.gate.set()

    def get_name(self):
        return "ruler"

    @tool_method(pure=True, stores=("mask",))
    def segment(self, image: Image.Image, x: float, y: float):
        assert self.gate.wait(120)
        return ToolResult(
            text=f"Segmented at {x:.1f}", image=image.rotate(180), variables={"mask": image.width}
        )

    @tool_method(pure=True, stores=("cloud",))
    def depth(self, image: Image.Image):
        return ToolResult(text="Stored $cloud", variables={"cloud": image.width})

    @tool_method(pure=True, stores=())
    def measure(self, cloud: int, mask: int):
        return f"The cloud of {cloud} with the mask of {mask}"

    @tool_method(pure=True, stores=())
    def crash(self):
        return {}["de"]


@pytest.fixture
def ruler():
    tool = FakeRuler()
    yield tool
    tool.gate.set()


@pytest.fixture
def address(serve, ruler):
    return serve(toolkit=LocalToolkit(ruler)).url + "#/playground"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def add_photo(page, width, index):
    upload(page, "photo.png", photo((width, 30)))
    expect(page.get_by_role("button", name=f"Image {index}")).to_have_attribute("aria-current", "true")


def click_at(page, x):
    size = page.locator(".picture").bounding_box()
    page.locator(".picture").click(position={"x": x * size["width"], "y": size["height"] / 2})


def test_a_cloud_is_never_filled_in_with_another_photos_mask(page, address):
    page.goto(address)
    latest = page.locator(".call .text").first
    add_photo(page, 40, 0)
    press(page, "segment")
    click_at(page, 0.5)
    expect(latest).to_contain_text("Segmented")
    for width, index in ((None, 0), (50, 2)):
        if width:
            add_photo(page, width, index)
        press(page, "depth")
        press(page, "Run")
        expect(page.locator(".variable", has_text="$cloud").first).to_contain_text(f"from image {index}")
    press(page, "measure")
    expect(page.locator("[name=cloud]")).to_have_value("$cloud")
    expect(page.locator("[name=mask]")).to_have_value("")

    press(page, "Image 0")
    expect(page.locator("[name=cloud]")).to_have_value("$cloud_1")
    press(page, "Run")
    expect(latest).to_have_text("The cloud of 40 with the mask of 40")

    page.locator("[name=cloud]").fill("$cloud")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("$cloud is from image 2, $mask is from image 0")
    expect(page.locator(".call")).to_have_count(4)
    press(page, "Run it anyway")
    expect(latest).to_have_text("The cloud of 50 with the mask of 40")


def test_start_over_asks_spares_others_and_stops_a_stale_page(page, browser, address):
    page.goto(address)
    add_photo(page, 40, 0)
    stale = page.context.new_page()
    stale.goto(address)
    press(stale, "segment")
    with browser.new_context() as elsewhere:
        stranger = elsewhere.new_page()
        stranger.goto(address)
        add_photo(stranger, 60, 0)

        page.once("dialog", lambda dialog: dialog.dismiss())
        press(page, "Start over")
        page.reload()
        expect(page.locator(".strip button")).to_have_count(1)
        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Start over")
        expect(page.get_by_text("Start with an image")).to_be_visible()
        add_photo(page, 50, 0)

        stranger.reload()
        expect(stranger.locator(".picture img")).to_have_js_property("naturalWidth", 60)

    click_at(stale, 0.5)  # on the photo that was image 0
    expect(stale.get_by_role("alert")).to_contain_text("Nothing was done")
    expect(stale.locator(".picture img")).to_have_js_property("naturalWidth", 50)
    page.reload()
    expect(page.get_by_text("Each reply appears here")).to_be_visible()


def test_a_click_during_a_call_waits_its_turn_and_a_reload_loses_neither(page, address, ruler):
    page.goto(address)
    add_photo(page, 40, 0)
    press(page, "segment")
    ruler.gate.clear()
    for number, x in enumerate((0.2, 0.8), 1):
        click_at(page, x)
        expect(page.locator(".pending")).to_have_count(number)
        ask = "fetch(`api/playground?bench=${localStorage.playground}`).then((reply) => reply.json())"
        wait_until(lambda number=number, ask=ask: len(page.evaluate(ask)["pending"]) == number)
    page.reload()
    expect(page.locator(".pending")).to_have_text(["segmentwaiting", "segment"])
    ruler.gate.set()
    expect(page.locator(".call .text")).to_contain_text(["Segmented at 0.8", "Segmented at 0.2"])
    expect(page.get_by_role("button", name="Image 2")).to_have_attribute("aria-current", "true")
    expect(page.locator(".pending")).to_have_count(0)


def test_a_tools_error_comes_with_its_traceback(page, address):
    page.goto(address)
    press(page, "crash")
    press(page, "Run")
    expect(page.locator(".call .traceback")).to_contain_text('return {}["de"]')


def test_joined_views_show_their_cameras_and_their_cloud(page, serve, api):
    server = serve(toolkit=LocalToolkit(get_tool_class("scene")()))
    page.goto(server.url + "#/playground")
    press(page, "Demo views")
    expect(page.locator(".strip button")).to_have_count(2)
    expect(page.locator("form h2")).to_have_text("scene.reconstruct")
    press(page, "Run")
    expect(page.locator(".shapes button")).to_have_text(["camera 0", "camera 1", "Whole scene"])

    def is_drawn():
        pixels = np.asarray(Image.open(io.BytesIO(page.locator(".space canvas").screenshot())).convert("RGB"))
        cameras = abs(pixels[:-60].astype(int) - (0xFF, 0x7A, 0x1A)).sum(axis=2) < 12
        return cameras.sum() > 100 and (pixels.min(axis=2) > 90).mean() > 0.01

    wait_until(is_drawn)
    state = api(server).get("playground", params={"bench": page.evaluate("localStorage.playground")}).json()
    centres = [shape["lines"][0][0] for shape in state["scenes"][0]["shapes"]]
    assert np.allclose(centres, [(0, 0, 0), (0.193, 0, 0)], atol=0.01)  # the stereo rig's baseline

    press(page, "Image 0")
    press(page, "locate")
    click_at(page, 0.5)
    expect(page.locator(".shapes button")).to_have_text(["camera 0", "camera 1", "position", "Whole scene"])
