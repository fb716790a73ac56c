"""One GRPO step of 64 prompts × 5 rollouts through verl's rollout worker, with and without reuse.

Each prompt has its own image. Each rollout points, segments at its own point, takes depth and fits a box, and
one in five words its query differently. The tools wait a fixed time in place of a GPU model, and a script
stands in for the token engine. It runs in verl's environment, which it builds on first use.
"""

import asyncio
import collections
import importlib.util
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from tests.integration.environments import ROOT, python_of, variables
from tests.integration.scripts import call, save_processor, write_tools
from toolshed import BaseTool, ToolResult, batched, start_toolkit, tool_method
from toolshed.records import RunFolder
from toolshed.tracing.steps import summarize

PROMPTS, ROLLOUTS, TARGET = 64, 5, 3
MODEL_S, STEP_S = 0.1, 0.005  # a model's pass over an image; decoding a point, or fitting a box
# As with tools=paper_training, a whole group can point at once, and then finds eight segmenters.
REPLICAS = {"FakePointer": ROLLOUTS, "FakeSegmenter": 8, "FakeDepth": 2, "FakeBoxes": 1}
OFF = {"merge": False, "cache_mb": 0, "affinity": False}
TOTAL = "Time in tools, summed over replicas"


class FakePointer(BaseTool):
    def get_name(self):
        return "pointer"

    @tool_method(pure=True, stores=())
    def point(self, image: Image.Image, name: str):
        """Point at an object."""
        time.sleep(MODEL_S)
        return ToolResult(text="It is at (0.5, 0.5).")


class FakeSegmenter(BaseTool):
    """Like `sam2`, a worker keeps its last embeddings. That stays so with reuse off."""

    def get_name(self):
        return "segmenter"

    @batched(max_size=1, keep=16)
    def _embed(self, images):
        time.sleep(MODEL_S)
        return [np.asarray(image)[..., 0] for image in images]

    @tool_method(pure=True, stores=("mask",))
    def segment(self, image: Image.Image, x: float):
        """Store $mask."""
        embedding = self._embed(image)
        time.sleep(STEP_S)
        return ToolResult(text="Stored $mask.", variables={"mask": embedding > 255 * x})


class FakeDepth(BaseTool):
    def get_name(self):
        return "depth"

    @tool_method(pure=True, stores=("cloud",))
    def lift(self, image: Image.Image):
        """Store $cloud."""
        time.sleep(MODEL_S)
        return ToolResult(text="Stored $cloud.", variables={"cloud": np.asarray(image, np.float32)})


class FakeBoxes(BaseTool):
    def get_name(self):
        return "boxes"

    @tool_method(pure=True, stores=())
    def fit(self, cloud: np.ndarray, mask: np.ndarray):
        """Fit a box."""
        time.sleep(STEP_S)
        return ToolResult(text=f"Fitted a box to {len(cloud[mask])} points.")


class Policy:
    def __init__(self):
        self._begun = collections.Counter()

    async def __call__(self, transcript):
        if "Fitted a box" in transcript:
            return "<answer>Yes</answer>"
        if mine := re.search(r"<think>(\d+)</think>", transcript):
            calls = [call("segmenter.segment", image_index=0, x=0.4 + int(mine[1]) / 100)]
            calls += [call("depth.lift", image_index=0), call("boxes.fit", cloud="$cloud", mask="$mask")]
            return "\n".join(calls)
        prompt = re.search(r"mug (\d+)", transcript)[1]
        self._begun[prompt] += 1
        name = "the mug" if self._begun[prompt] < ROLLOUTS else "a cup"
        return f"<think>{self._begun[prompt]}</think>" + call("pointer.point", image_index=0, name=name)


async def one_step(folder, name, options):
    from tests.integration.verl_bench import batch_for, config_for, worker_for

    tools = {
        kind: {"import_path": f"benchmarks.rollouts:{kind}", "num_actors": count, "timeout": 600} | options
        for kind, count in REPLICAS.items()
    }
    rng = np.random.default_rng(0)
    images = (Image.fromarray(rng.integers(0, 255, (112, 168, 3), np.uint8)) for _ in range(PROMPTS))
    questions = [(f"<image>Is mug {number} small?", image, "Yes") for number, image in enumerate(images)]
    with start_toolkit(tools, name, ray_address="local") as toolkit:
        path = write_tools(folder / f"{name}.yaml", toolkit, out=str(folder / name), system_prompt="")
        lengths = "data.max_prompt_length=2048", "data.max_response_length=2048"
        worker = worker_for(config_for(folder / "model", path, *lengths), Policy())
        batch = batch_for(worker, folder, questions, ROLLOUTS)
        started = time.perf_counter()
        output = await worker.generate_sequences(batch)
        seconds = time.perf_counter() - started
        assert output.batch["rm_scores"].sum() == PROMPTS * ROLLOUTS
        busy = {kind: tool["busy_s"] for kind, tool in toolkit.get_tool_status().items()}
        encoded = sum(each.get("embed_items", 0) for each in toolkit.get_per_actor_stats("FakeSegmenter"))
    figures = summarize(RunFolder(folder / name))["headline"]
    assert figures["calls_per_rollout"] == 4 and not figures["bad_call_rate"]
    print(
        f"Reuse {name}: {figures['cache_hit_rate']:.0%} of calls merged or cached, {encoded} images encoded."
    )
    times = {TOTAL: sum(busy.values())} | {f"  {kind}": each for kind, each in busy.items()}
    return times | {"A rollout's wait for tools": figures["tool_wait_s"], "The whole step": seconds}


async def compare():
    with tempfile.TemporaryDirectory() as name:
        save_processor((folder := Path(name)) / "model")
        on, off = await one_step(folder, "on", {}), await one_step(folder, "off", OFF)
    for label in on:
        print(f"{label}: {on[label]:.1f} s against {off[label]:.1f} s, {off[label] / on[label]:.2f} × less")
    met = off[TOTAL] >= TARGET * on[TOTAL]
    print(f"{'met' if met else 'MISS'}: the target is {TARGET} × less time in tools.")
    return int(not met)


if __name__ == "__main__":
    if importlib.util.find_spec("verl") is None:
        sys.exit(subprocess.call([python_of("verl"), "-m", "benchmarks.rollouts"], cwd=ROOT, env=variables()))
    sys.exit(asyncio.run(compare()))
