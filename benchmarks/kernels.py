"""The memory of 320 episodes that are open at once, each with a persistent kernel. Target: under 8 GB.

Each episode has a 640x480 photo of its own with measured depth. Its first cell fetches the depth map through
a real tool, and keeps it with a mask and a function. Every kernel must then give its own answer. Memory is
measured at that point, and again after every episode has drawn a plot. It is the proportional set size of
this process and all below it: the client, Ray, the pools, the workers and the sandboxes.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import sys

import numpy as np
import psutil
from PIL import Image

from toolshed import Episode, ToolkitClient, start_toolkit
from toolshed.geometry import Camera
from toolshed.images import attach_depth

TARGET_GB, EPISODES = 8.0, 320
AT_ONCE = 16  # episodes whose cells are running; the others are open and idle, as while a model writes
TOOLS = {
    "depth_estimator": {"timeout": 600, "args": {"model_id": None}},
    "code_executor": {"timeout": 600, "num_actors": 2, "args": {"persistent": True, "timeout": 120}},
}
MEASURE = """\
depth = toolkit.depth_estimator.estimate_depth(image_index=0)["depth_map"]
mask = np.asarray(images[0])[..., 0] > 127
def distance():
    return round(float(np.median(depth[mask])), 2)
"""
PLOT = "import matplotlib.pyplot as plt\n_ = plt.plot(depth[240])"


def photo(number: int) -> Image.Image:
    rng = np.random.default_rng(number)
    depth = (1 + number / 100 + rng.uniform(-0.001, 0.001, (480, 640))).astype(np.float32)
    pixels = Image.fromarray(rng.integers(0, 256, (480, 640, 3), np.uint8))
    return attach_depth(pixels, depth, Camera(500, 500, 320, 240, 640, 480))


def gigabytes(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e9


async def measure(toolkit: ToolkitClient, count: int) -> bool:
    def everything() -> list[psutil.Process]:
        return [psutil.Process(), *psutil.Process().children(recursive=True)]

    async def run(episode: Episode, code: str) -> object:
        async with running:
            result = await episode.acall("code_executor.exec", {"code": code})
        assert not result.is_error, result.text
        return result.value[0]

    def report(when: str, open_episodes: int) -> float:
        status = toolkit.get_tool_status()["code_executor"]
        assert status["sessions"] == open_episodes
        workers = [psutil.Process(replica["pid"]) for replica in status["replicas"]]
        sandboxes = gigabytes([child for worker in workers for child in worker.children(recursive=True)])
        total = gigabytes(everything())
        print(f"{when}: {total:.2f} GB in all, of which the sandboxes {sandboxes:.2f} GB", flush=True)
        return total

    running = asyncio.Semaphore(AT_ONCE)
    report("No episode", 0)
    episodes = [toolkit.episode([photo(number)]) for number in range(count)]
    await asyncio.gather(*(run(episode, MEASURE) for episode in episodes))
    answers = await asyncio.gather(*(run(episode, "distance()") for episode in episodes))
    assert answers == [round(1 + number / 100, 2) for number in range(count)]
    totals = [report(f"{count} episodes that have measured", count)]
    await asyncio.gather(*(run(episode, PLOT) for episode in episodes))
    totals.append(report(f"{count} episodes that have also plotted", count))
    await asyncio.gather(*(episode.aclose_sessions() for episode in episodes))
    return max(totals) < TARGET_GB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=EPISODES)
    options = parser.parse_args()
    with start_toolkit(TOOLS, ray_address="local") as toolkit:
        return 0 if asyncio.run(measure(toolkit, options.episodes)) else 1


if __name__ == "__main__":
    sys.exit(main())
