"""The step itself: all rollouts start at once, and every answer is checked."""

import asyncio
import functools
import random
import time
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.step.fake_tools import CLOUD_S, DECODE_S, ENCODE_S

REPLICAS = 3
HD, FULL_HD = (1280, 720), (1920, 1080)


class Shape(NamedTuple):
    prompts: int = 32
    rollouts: int = 5
    size: tuple[int, int] = HD

    @property
    def limit_s(self):
        """The busiest tool's distinct work over its replicas."""
        return self.prompts * max(ENCODE_S + self.rollouts * DECODE_S, CLOUD_S) / REPLICAS


class Rollout(NamedTuple):
    image: Image.Image
    number: int  # of the image, which its first pixel holds
    x: int

    def check(self, mask_text, box_text):
        assert mask_text == f"Masked image {self.number}.", mask_text
        assert box_text == f"A box from x={self.x} in image {self.number}.", box_text


@functools.cache
def _noise(size):
    return Image.fromarray(np.random.default_rng(0).integers(0, 255, (*size[::-1], 3), np.uint8))


def make_rollouts(shape):
    """Each has its own copy of its group's image, which no earlier step has used."""
    rollouts = []
    for number in random.sample(range(2**24), shape.prompts):
        image = _noise(shape.size).copy()
        image.putpixel((0, 0), tuple(number.to_bytes(3)))
        rollouts += [Rollout(image.copy(), number, 10 * index) for index in range(shape.rollouts)]
    return rollouts


async def play(episode, rollout):
    mask, _ = await asyncio.gather(
        episode.acall("segmenter.segment", {"image_index": 0, "x": rollout.x}),
        episode.acall("depth.lift", {"image_index": 0}),
    )
    box = await episode.acall("boxes.fit", {"cloud": "$cloud", "mask": "$mask"})
    rollout.check(mask.text, box.text)


async def in_an_episode(tools, rollout):
    async with tools.episode([rollout.image]) as episode:
        await play(episode, rollout)
    return episode


async def step_seconds(run_one, shape):
    rollouts = make_rollouts(shape)
    started = time.perf_counter()
    await asyncio.gather(*map(run_one, rollouts))
    return time.perf_counter() - started


async def ratios(run_one, shapes):
    """Each step's time over its limit, after a small step that warms every replica up."""
    await step_seconds(run_one, Shape(REPLICAS, 2))
    return [await step_seconds(run_one, shape) / shape.limit_s for shape in shapes]
