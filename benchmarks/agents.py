"""256 scripted episodes at once, against the time that their delays alone require.

Each episode has its own 640x480 image and takes three turns: a point; a mask and, in the same turn, a
measure of `$mask`; the answer. The tool is a fake that sleeps, hosted on Ray, and nothing is cached.
The baseline is the same queue worked out with no overhead at all. The last workload has no target: its
delays are so short that it measures the CPU time of moving images and calls between processes.
"""

from __future__ import annotations

import asyncio
import functools
import heapq
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from toolshed import BaseTool, ToolkitClient, ToolResult, start_toolkit, tool_method
from toolshed.agent import Message, ScriptedProvider, ToolCall, run_episode

EPISODES = 256
REPLICAS = 8
TARGET = 1.2
WIDTH, HEIGHT = 640, 480
#: Seconds for a model's turn and for a tool call, and whether the target applies.
WORKLOADS = {
    "tools take most": (1.0, 0.1, True),
    "the model takes most": (5.0, 0.05, True),
    "nearly free tools": (1.0, 0.005, False),
}


class SleepingTool(BaseTool):
    """A fake that sleeps where a model would compute."""

    def get_name(self) -> str:
        return "sleeper"

    @tool_method(pure=True, stores=())
    def point(self, image: Image.Image, seconds: float) -> ToolResult:
        time.sleep(seconds)
        return ToolResult(image.getpixel((0, 0)))

    @tool_method(pure=True, stores=("mask",))
    def segment(self, image: Image.Image, pixels: int, seconds: float) -> ToolResult:
        time.sleep(seconds)
        mask = np.zeros((image.height, image.width), bool)
        mask.ravel()[:pixels] = True
        return ToolResult(text="Stored $mask.", variables={"mask": mask})

    @tool_method(pure=True, stores=())
    def measure(self, mask: np.ndarray[Any, Any], seconds: float) -> ToolResult:
        time.sleep(seconds)
        return ToolResult(int(np.count_nonzero(mask)))


def script(seconds: float, messages: Sequence[Message]) -> str | list[ToolCall]:
    if len(messages) == 1:
        return [ToolCall("sleeper.point", {"image_index": 0, "seconds": seconds})]
    if len(messages) == 3:
        return [
            ToolCall(
                "sleeper.segment", {"image_index": 0, "pixels": int(messages[0].text), "seconds": seconds}
            ),
            ToolCall("sleeper.measure", {"mask": "$mask", "seconds": seconds}),
        ]
    return messages[-1].text


async def with_agents(toolkit: ToolkitClient, turn_s: float, call_s: float, numbers: range) -> float:
    provider = ScriptedProvider(functools.partial(script, call_s), delay=turn_s)
    images = {
        number: Image.new("RGB", (WIDTH, HEIGHT), (number % 256, number // 256, 0)) for number in numbers
    }

    async def episode(number: int) -> None:
        async with toolkit.episode(images=[images[number]]) as opened:
            trajectory = await run_episode(provider, opened, [Message("user", str(number), [images[number]])])
        computed = all(reply.info and reply.info.source == "computed" for reply in trajectory.replies)
        if trajectory.response != str(number) or not computed:
            raise RuntimeError(f"Episode {number} went wrong: {trajectory.replies}")

    started = time.perf_counter()
    await asyncio.gather(*map(episode, numbers))
    return time.perf_counter() - started


def delays_alone(turn_s: float, call_s: float) -> float:
    """When the last episode would end if calls, first come first served, cost nothing but their sleep."""
    turns_after_call = (1, 0, 1)  # the measure follows the mask at once
    ready = [(turn_s, 0)] * EPISODES  # when each episode makes its next call, and which
    free = [0.0] * REPLICAS
    end = 0.0
    while ready:
        arrival, call = heapq.heappop(ready)
        answered = max(arrival, free[0]) + call_s
        heapq.heapreplace(free, answered)
        following = answered + turn_s * turns_after_call[call]
        end = max(end, following)
        if call + 1 < len(turns_after_call):
            heapq.heappush(ready, (following, call + 1))
    return end


async def measure(toolkit: ToolkitClient) -> bool:
    batches = (range(start, start + EPISODES) for start in range(0, 2**16, EPISODES))
    await with_agents(toolkit, 0, 0, next(batches))  # warm-up
    print(f"{EPISODES} episodes, {REPLICAS} replicas")
    print(f"{'':22}{'turn':>8}{'call':>8}{'delays alone':>14}{'agents':>9}{'ratio':>7}{'target':>8}")
    met = True
    for name, (turn_s, call_s, has_target) in WORKLOADS.items():
        ideal, real = delays_alone(turn_s, call_s), await with_agents(toolkit, turn_s, call_s, next(batches))
        met &= not has_target or real / ideal <= TARGET
        times = f"{turn_s:6.1f} s{call_s * 1000:5.0f} ms{ideal:12.2f} s{real:7.2f} s"
        print(f"{name:22}{times}{real / ideal:7.2f}{TARGET if has_target else 'none':>8}")
    return met


def main() -> int:
    config = {"import_path": "benchmarks.agents:SleepingTool", "num_actors": REPLICAS, "timeout": 300}
    with start_toolkit({"sleeper": config}, "agents_benchmark", ray_address="local") as toolkit:
        return 0 if asyncio.run(measure(toolkit)) else 1


if __name__ == "__main__":
    sys.exit(main())
