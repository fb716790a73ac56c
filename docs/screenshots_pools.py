"""The Playground's and the Dashboard's screenshots, with real tools. See `docs.screenshots`."""

import asyncio
import itertools
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from toolshed import load_tool_configs
from toolshed.demo_photo import motorcycle
from toolshed.images import attach_depth, crop
from toolshed.sim import make_views

SEAT, INDICATOR = (0.30, 0.345), (0.772, 0.26)
QUESTIONS, GROUP_SIZE = 3, 4
VIEWS_SEED = 1


def tools():
    """The demo's tools and the two geometric ones, some with several replicas."""
    configs = load_tool_configs("demo") | {
        "vision_ops": {"timeout": 600},
        "grasp_generator": {"timeout": 600},
    }
    for name, replicas in {"sam2": 2, "bounding_box": 3, "grasp_generator": 2}.items():
        configs[name] = configs[name] | {"num_actors": replicas}
    return configs


def photo():
    picture, depth_mm, camera = motorcycle()
    return attach_depth(picture, depth_mm / 1000, camera)


def playground(page, server, shoot):
    def call(function, start=None):
        calls = page.locator(".call").count()
        page.get_by_role("button", name=function, exact=True).click()
        (start or page.get_by_role("button", name="Run", exact=True).click)()
        expect(page.locator(".call")).to_have_count(calls + 1, timeout=600_000)

    def click(x, y):
        size = page.locator(".picture").bounding_box()
        page.locator(".picture").click(position={"x": x * size["width"], "y": y * size["height"]})

    page.goto(server.url + "#/playground")
    page.get_by_role("button", name="Use the demo photo").click()
    expect(page.locator(".picture")).to_be_visible()
    call("estimate_depth_with_pointcloud")
    call("detect_boxes")
    call("segment_from_box", page.locator(".chip", has_text="motorcycle").first.click)
    call("compute_bbox")
    call("segment_from_point", lambda: click(*INDICATOR))
    call("compute_grasp")
    expect(page.locator(".shapes button", has_text="grasp")).to_be_visible()
    page.locator(".shapes button").first.click()
    shoot(page, "playground")


def views(page, server, shoot):
    """An upload cannot bring measured depth, so the simulator's views go in through the app's API."""
    ids = [server.site.images.put(image)["id"] for image in make_views(VIEWS_SEED, count=5).images]
    page.goto(server.url + "#/playground")
    bench = page.request.post(f"{server.address}api/playground").json()["id"]
    page.request.post(f"{server.address}api/playground/{bench}/images", data={"ids": ids})
    page.evaluate("(bench) => (localStorage.playground = bench)", bench)
    page.reload()
    page.get_by_role("button", name="reconstruct", exact=True).click()
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator(".call")).to_have_count(1)
    assert page.locator(".shapes button", has_text="camera").count() == len(ids), "The views were not joined."
    page.wait_for_timeout(2000)  # the cloud loads
    shoot(page, "views")


def dashboard(page, server, shoot):
    toolkit = server.site.toolkit
    page.set_viewport_size({"width": 1440, "height": 960})
    page.goto(server.url + "#/dashboard")
    with ThreadPoolExecutor(1) as thread:
        load = thread.submit(asyncio.run, _rollouts(toolkit, lambda: done))
        done = False
        try:
            page.wait_for_timeout(35_000)
            os.kill(toolkit.get_tool_status()["bounding_box"]["replicas"][1]["pid"], signal.SIGKILL)
            page.wait_for_timeout(25_000)
            expect(page.locator(".bottleneck")).to_be_visible()
            shoot(page, "dashboard")
        finally:
            done = True
        load.result()


async def _rollouts(toolkit, is_done):
    """Groups of episodes that measure an object in the same part of the photo, as in GRPO."""
    whole, draw, lefts = photo(), random.Random(0), itertools.count()
    cloud = {
        "point_cloud": "$point_cloud",
        "mask": "$segmentation_mask",
        "focal_length_px": "$focal_length_px",
    }

    async def rollout(image):
        async with toolkit.episode(images=[image]) as episode:

            async def call(name, **arguments):
                await asyncio.sleep(draw.uniform(0, 0.6))  # the model writes
                if not is_done():
                    await episode.acall(name, arguments)

            await call("detector.detect_one", image_index=0, obj_name="motorcycle")
            await call("depth_estimator.estimate_depth_with_pointcloud", image_index=0)
            for _ in range(3):
                x, y = draw.choice([0.3, 0.45, 0.6, 0.75]), draw.choice([0.35, 0.6])
                await call("sam2.segment_from_point", image_index=0, x=x, y=y)
                await call("vision_ops.index_at", data="$depth_map", u=x, v=y)
                await call("bounding_box.compute_bbox", **cloud)
            await call("grasp_generator.compute_grasp", image_index=0, **cloud)

    async def questions():
        while not is_done():
            left = next(lefts) % 100
            await asyncio.gather(*map(rollout, [crop(whole, (left, 0, left + 640, 480))] * GROUP_SIZE))

    await asyncio.gather(*(questions() for _ in range(QUESTIONS)))
