"""The peer: the same classes on tuned Ray Serve, with handles, and with replicas chosen by image."""

import asyncio
import itertools

import ray
from ray import serve

from benchmarks.step.fake_tools import FakeBoxes, FakeDepth, FakeSegmenter
from benchmarks.step.rollouts import REPLICAS
from toolshed.runtime.cluster.connection import connect
from toolshed.values.trusted import pixel_fingerprint


class Replica:
    def __init__(self, tool_class):
        self.tool = tool_class()

    async def text(self, method, *args):  # on the replica's loop, so one call at a time and no thread hop
        return getattr(self.tool, method)(*args).text

    async def mask(self, image, x, number):
        result = self.tool.segment(image, x)
        assert result.text == f"Masked image {number}."
        return result.variables["mask"]

    async def cloud(self, image):
        return self.tool.lift(image).variables["cloud"]


def deploy():
    """A deployment for each replica, so that the caller chooses. It blocks, and gives their handles."""
    connect("local")
    serve.start(proxy_location="Disabled")
    deployment = serve.deployment(
        Replica,
        max_ongoing_requests=4096,
        health_check_timeout_s=600,
        logging_config={"enable_access_log": False, "log_level": "ERROR"},
        ray_actor_options={"num_cpus": 0},
    )
    classes = [each for each in (FakeSegmenter, FakeDepth, FakeBoxes) for _ in range(REPLICAS)]
    targets = [
        serve.RunTarget(deployment.options(name=f"r{n}").bind(each), name=f"r{n}", route_prefix=None)
        for n, each in enumerate(classes)
    ]
    return serve.run_many(targets)


class RayServe:
    """Deals the images out evenly as they come. Make it on the event loop, where its handles' routers run."""

    def __init__(self, handles):
        handles = [handle.options(_by_reference=True) for handle in handles]
        self._lanes = itertools.cycle([handles[index::REPLICAS] for index in range(REPLICAS)])
        self._images = {}

    async def run(self, rollout):
        key = await asyncio.to_thread(pixel_fingerprint, rollout.image)
        if key not in self._images:  # each distinct image is stored once
            self._images[key] = (
                next(self._lanes),
                asyncio.create_task(asyncio.to_thread(ray.put, rollout.image)),
            )
        (segmenter, depth, boxes), stored = self._images[key]
        image = await stored
        mask, cloud = segmenter.mask.remote(image, rollout.x, rollout.number), depth.cloud.remote(image)
        rollout.check(f"Masked image {rollout.number}.", await boxes.text.remote("fit", cloud, mask))
