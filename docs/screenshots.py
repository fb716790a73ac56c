"""Retake docs/images/web-*.png, light and dark: python -m docs.screenshots [PAGE ...]

The tools and their results are real. The chat's model is a script, and the runs are the generated benchmark
under the `measure` and `guess` scripts. It takes about three minutes on two cores. The pages use the
fonts Inter and JetBrains Mono if they are installed.
"""

import argparse
import io
import itertools
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from docs import screenshots_pools
from tests.web.browser import launch
from toolshed import start_toolkit
from toolshed.agent import ToolCall
from toolshed.web.server import WebServer
from toolshed.web.site import Site

IMAGES = Path(__file__).parent / "images"
EXACT_COLOURS = 40
QUESTION = "How large is the motorcycle's seat? Would a 30 cm bag fit on it?"
SCENE = {"point_cloud": "$point_cloud", "mask": "$segmentation_mask", "focal_length_px": "$focal_length_px"}


def in_256_colours(picture):
    """The colours of flat areas, which are the page's own, stay exact."""
    small = picture.quantize(256 - EXACT_COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=1)
    palette, indices, pixels = small.getpalette(), np.array(small), np.asarray(picture)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (2, 16), axis=(0, 1))[::2, ::4]
    flat = windows[(windows == windows[..., :1, :1]).all(axis=(2, 3, 4))][..., 0, 0]
    for colour, _ in Counter(map(tuple, flat.tolist())).most_common(EXACT_COLOURS):
        indices[(pixels == colour).all(axis=2)] = len(palette) // 3
        palette += colour
    small = Image.fromarray(indices)
    small.putpalette(palette)
    return small


def shoot(page, name):
    page.mouse.move(0, 0)
    for scheme, suffix in (("light", ""), ("dark", "-dark")):
        page.emulate_media(color_scheme=scheme)
        page.wait_for_timeout(500)  # a canvas takes the new colours when it is next drawn
        page.evaluate(
            "Promise.all([...document.images].map((image) => (image.loading = 'eager', image.decode())))"
        )
        picture = Image.open(io.BytesIO(page.screenshot(animations="disabled"))).convert("RGB")
        in_256_colours(picture).save(IMAGES / f"web-{name}{suffix}.png", optimize=True)
    page.emulate_media(color_scheme="light")


def measure_the_seat(messages):
    replies = [message.text for message in messages if message.role == "tool"]
    if not replies:
        x, y = screenshots_pools.SEAT
        return [
            "<think>I need the scene in 3D and the seat's mask, then a box around its points.</think>",
            ToolCall("depth_estimator.estimate_depth_with_pointcloud", {"image_index": 0}),
            ToolCall("sam2.segment_from_point", {"image_index": 0, "x": x, "y": y}),
            ToolCall("bounding_box.compute_bbox", SCENE),
        ]
    sides = re.findall(r"\d+\.\d+", replies[-1].partition("Extent")[2].partition("\n")[0])[:3]
    length, width, _ = sorted((round(100 * float(side)) for side in sides), reverse=True)
    fit = "fits along it" if length >= 30 else "is longer than it"
    return f"The seat is about **{length} cm long** and **{width} cm wide**, so a 30 cm bag {fit}."


def chat(page, server, shoot):
    server.site.toolkit.sam2.segment_from_point(screenshots_pools.photo(), 0.5, 0.5)  # warms it up
    page.set_viewport_size({"width": 1440, "height": 1260})
    page.goto(server.url + "#/chat/new")
    page.get_by_role("button", name="Use the demo photo").click()
    expect(page.get_by_alt_text("Image 1 to send")).to_be_visible()
    page.get_by_label("Message", exact=True).fill(QUESTION)
    page.keyboard.press("Enter")
    expect(page.get_by_text("cm long")).to_be_visible()
    expect(page.get_by_label("Conversations").get_by_role("link").first).to_be_visible()
    shoot(page, "chat")


def runs(page, server, shoot):
    (outputs,) = server.site.runs
    shared = ["data.scenes=3", "pipeline.repeats=4"]
    tools = ["cluster=existing", f"cluster.router_name={server.site.toolkit.router_name}"]
    for name, more in (("guess", []), ("measure", tools)):
        command = ["eval", f"policy={name}", f"out={outputs / name}", *shared, *more]
        if not (outputs / name / "summary.json").exists():  # it does with --keep
            subprocess.run([sys.executable, "-m", "toolshed.launch", *command], check=True)

    page.goto(server.url + "#/runs/run?run=outputs/measure&search=@0")
    page.set_viewport_size({"width": 1440, "height": 1040})
    expect(page.locator(".card").first).to_be_visible()
    shoot(page, "runs")
    page.goto(server.url + "#/runs/run?run=outputs/guess&view=groups&search=corners")
    page.set_viewport_size({"width": 1440, "height": 760})
    page.locator(".card", has_text="corners").first.click()
    expect(page.locator(".column")).to_have_count(4)
    shoot(page, "group")
    page.set_viewport_size({"width": 1440, "height": 1200})
    page.goto(server.url + "#/runs/compare?a=outputs/guess&b=outputs/measure")
    page.locator(".pairs button", has_text="corners").first.click()
    expect(page.locator(".prompt")).to_contain_text("corners")
    shoot(page, "compare")


def main():
    pages = {"chat": chat, "runs": runs, "views": screenshots_pools.views}
    pages |= {"playground": screenshots_pools.playground, "dashboard": screenshots_pools.dashboard}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", metavar="PAGE", help=f"of {', '.join(pages)}; default: all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs and the chat here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, launch() as browser:
        folder = args.keep or Path(scratch)
        policy = {"name": "scripted", "replies": measure_the_seat}
        expect.set_options(timeout=600_000)
        for needs_scene, names in itertools.groupby(args.pages or sorted(pages), "views".__eq__):
            tools = {"scene": {"timeout": 600}} if needs_scene else screenshots_pools.tools()
            with (
                start_toolkit(tools, "demo", ray_address="local") as toolkit,
                WebServer(
                    Site(toolkit, [folder / "outputs"], policy=policy, chats=folder / "chats"), 0
                ) as server,
            ):
                for name in names:
                    page = browser.new_page(viewport={"width": 1440, "height": 900})
                    page.set_default_timeout(600_000)
                    pages[name](page, server, shoot)
                    page.close()


if __name__ == "__main__":
    main()
