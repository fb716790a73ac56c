"""What an episode costs the server, what an upload costs other calls, and what a plan predicts."""

import asyncio
import contextlib
import io
import json
import statistics
import time
from dataclasses import asdict

import numpy as np
from PIL import Image

from benchmarks.step.rollouts import FULL_HD, Shape, in_an_episode, make_rollouts, play
from benchmarks.step.server import NAME, over_http
from toolshed import get_toolkit
from toolshed.launch.commands import plan
from toolshed.records import RunFolder
from toolshed.records.shared import SharedWriter
from toolshed.runtime.cluster.server_record import ServerRecord

UPLOAD_BYTES = 200 * 2**20


def _own_bytes(process):
    """What a process maps of the object store and of shared segments is not its own."""
    memory = process.memory_info()
    return memory.rss - memory.shared


async def episodes():
    """The server's memory and CPU time for each 1080p episode over HTTP, without and with a picture."""
    server = ServerRecord(NAME).process()
    at_rest = _own_bytes(server)
    return [await _held_open(server, at_rest, with_pictures) for with_pictures in (False, True)]


async def _held_open(server, at_rest, with_pictures):
    tools = over_http()

    async def run(episode, rollout):
        await play(episode, rollout)
        if with_pictures:
            assert (await episode.acall("boxes.draw", {"image_index": 0, "x": rollout.x})).image[
                0
            ].size == FULL_HD

    async def watch():
        while True:
            sizes.append(_own_bytes(server))
            await asyncio.sleep(0.05)

    rollouts = make_rollouts(Shape(size=FULL_HD))
    held = [tools.episode([rollout.image]) for rollout in rollouts]
    sizes, cpu_s, watching = [at_rest], sum(server.cpu_times()[:2]), asyncio.create_task(watch())
    await asyncio.gather(*map(run, held, rollouts))
    watching.cancel()
    for episode in held:
        episode.close()
    await asyncio.to_thread(tools.close)
    return {
        "memory_mb": (max(sizes) - at_rest) / 2**20 / len(held),
        "cpu_ms": (sum(server.cpu_times()[:2]) - cpu_s) * 1000 / len(held),
    }


async def beside_an_upload(system):
    """The slowest small call of the same client while 200 MB go up, in ms: the median of three uploads."""
    tools, slowest = over_http() if system == "http" else get_toolkit(NAME), []
    async with tools.episode() as small:
        await small.acall("boxes.echo", {"number": 0})
        for _ in range(3):
            # A depth map is the largest thing that travels with an image.
            image = Image.new("RGB", (8, 8))
            image.info["depth"] = np.random.default_rng().random(UPLOAD_BYTES // 8)
            async with tools.episode([image]) as large:
                upload, times = (
                    asyncio.create_task(large.acall("segmenter.segment", {"image_index": 0, "x": 0})),
                    [],
                )
                while not upload.done():
                    started = time.perf_counter()
                    await small.acall("boxes.echo", {"number": len(times)})
                    times.append(time.perf_counter() - started)
                assert upload.result().outcome == "ok"
            slowest.append(max(times) * 1000)
    return statistics.median(slowest)


async def predicted_seconds(folder):
    """What `toolshed plan` expects of the main step, from the records of 6 prompts × 3 rollouts."""
    tools, rollouts = get_toolkit(NAME), make_rollouts(Shape(6, 3))
    played = await asyncio.gather(*(in_an_episode(tools, rollout) for rollout in rollouts))
    writer = SharedWriter(
        RunFolder(folder), {}, {"pipeline": "rollouts", "settings": {"pipeline": "rollouts"}}
    )
    for index, (rollout, episode) in enumerate(zip(rollouts, played, strict=True)):
        calls = [asdict(call) | asdict(call.info) for call in episode.calls]
        writer.append({"id": str(index), "status": "ok", "group": str(rollout.number), "calls": calls})
    with contextlib.redirect_stdout(io.StringIO()) as output:
        plan.main([folder, "--prompts=32", "--rollouts=5", "--tools=step", "--json"])
    return json.loads(output.getvalue())["step_s_now"]


async def nodes_of(tool):
    return sorted({replica["node"] for replica in get_toolkit(NAME).get_tool_status()[tool]["replicas"]})
