"""The work of each row. Every function returns its figures by name."""

import asyncio
import collections
import contextlib
import functools
import gc
import itertools
import statistics
import time

import numpy as np
import psutil
from PIL import Image

from benchmarks.pools.systems import SYSTEMS, Toolshed
from toolshed import get_tool_class

WORK = {"import_path": "benchmarks.pools.fake_tools:FakeWork"}
MODELS = {
    name: {
        "args": {"model_id": model, "no_output_image": True},
        "resources": {"num_cpus": psutil.cpu_count()},
        "timeout": 600,
        "max_batch_size": 1,  # on a CPU, a batch is slower than its items in turn
    }
    for name, model in (("detector", "facebook/detr-resnet-50"), ("sam2", "facebook/sam2.1-hiera-tiny"))
}
GROUPS, GROUP_SIZE = 3, 5
_numbers = itertools.count()  # no argument comes twice, so no cache can answer


async def _rate(system, method, callers, seconds):
    async def caller():
        done = 0
        while time.perf_counter() < started + seconds:
            number = next(_numbers)
            assert (await system.call("work", method, number)).value == number
            done += 1
        return done

    started = time.perf_counter()
    return sum(await asyncio.gather(*(caller() for _ in range(callers)))) / (time.perf_counter() - started)


async def _median_ms(call, inputs):
    times = []
    for each in inputs:
        started = time.perf_counter()
        await call(each)
        times.append(time.perf_counter() - started)
    return statistics.median(times[len(times) // 4 :]) * 1000  # the first quarter warms up


def _noise(count, size):
    rng = np.random.default_rng(0)
    return (Image.fromarray(rng.integers(0, 255, (*size, 3), np.uint8)) for _ in range(count))


async def overhead(system_class):
    with contextlib.closing(
        await asyncio.to_thread(system_class, {"work": WORK, "depth": WORK | {"cache_mb": 0}})
    ) as system:
        await system.chain(next(_noise(1, (8, 8))))
        await _rate(system, "empty", 256, 2)
        return {
            "rate": statistics.median([await _rate(system, "empty", 256, 2) for _ in range(3)]),
            "impure_rate": statistics.median([await _rate(system, "impure", 256, 1) for _ in range(3)]),
            "lone_ms": await _median_ms(lambda n: system.call("work", "empty", n), range(-1200, 0)),
            "chain_ms": await _median_ms(system.chain, _noise(120, (1080, 1920))),
        }


def _photos():
    """Crops of one photo, none twice."""
    from skimage.data import stereo_motorcycle

    photo = Image.fromarray(stereo_motorcycle()[0])
    return (photo.crop((shift, 0, 700 + shift, 500)) for shift in range(photo.width - 700))


def _point(rollout):
    return 0.4 + 0.05 * rollout, 0.5


async def grpo(_):
    """All systems stay loaded and take turns in a symmetric order, which cancels the machine's drift."""
    detector, sam2 = (get_tool_class(name)(**config["args"]) for name, config in MODELS.items())

    async def distinct_work(images, group_size):
        for image in images:
            detector.detect_one(image, "motorcycle")
            for number in range(group_size):
                sam2.segment_from_point(image, *_point(number))

    async def rollout(system, image, number):
        await system.call("detector", "detect_one", image, "motorcycle")
        await system.call("sam2", "segment_from_point", image, *_point(number))

    async def replay(system, images, group_size):
        await asyncio.gather(*(rollout(system, image, n) for image in images for n in range(group_size)))

    photos, plays, seconds = _photos(), {"models alone": distinct_work}, collections.defaultdict(list)
    with contextlib.ExitStack() as stack:
        for name in ("toolshed", "serve", "router"):
            system = stack.enter_context(contextlib.closing(await asyncio.to_thread(SYSTEMS[name], MODELS)))
            plays[name] = functools.partial(replay, system)
        for play in plays.values():
            await play([next(photos)], 1)
        for name in ("toolshed", "models alone", "serve", "toolshed", "router", "models alone", "toolshed"):
            images = [next(photos) for _ in range(GROUPS)]
            started = time.perf_counter()
            await plays[name](images, GROUP_SIZE)
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.mean(each) for name, each in seconds.items()}


async def saturation(_):
    with contextlib.closing(Toolshed({"work": WORK | {"num_actors": 8}})) as system:
        await _rate(system, "wait", 64, 1)
        return {"busy": await _rate(system, "wait", 64, 15) * 0.05 / 8}


async def endurance(_):
    """4,096 episodes stay open, each with an image and a variable, through 100,000 checked calls."""

    async def calls(episode, own, count):
        right = 0
        for _ in range(count):
            number = next(_numbers)
            result = await episode.acall("work.first", {"mask": "$mask", "number": number})
            right += result.value == (own % 256, number)
        episode.calls.clear()  # the transcript is the caller's to keep, and not the runtime's memory
        return right

    def memory_mb():
        gc.collect()
        status = toolkit.get_tool_status()["work"]
        pids = [None, status["pid"], *(replica["pid"] for replica in status["replicas"])]
        return sum(psutil.Process(pid).memory_full_info().uss for pid in pids) / 2**20

    with contextlib.closing(Toolshed({"work": WORK | {"cache_mb": 8, "timeout": 600}})) as system:
        toolkit = system.toolkit
        episodes = [toolkit.episode([image]) for image in _noise(4096, (160, 160))]
        await asyncio.gather(
            *(each.acall("work.mask", {"image_index": 0, "number": n}) for n, each in enumerate(episodes))
        )
        right, memory = 0, []
        for _ in range(5):
            right += sum(await asyncio.gather(*(calls(each, n, 5) for n, each in enumerate(episodes))))
            memory.append(memory_mb())
        return {"lost": 5 * 5 * 4096 - right, "memory_mb": memory}
