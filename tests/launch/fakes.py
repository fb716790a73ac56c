"""A fake tool and a fake pipeline, light enough to start many times."""

import asyncio
import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from toolshed import BaseTool, ConfigError, ToolResult, tool_method
from toolshed.pipelines.runner import Pipeline


class FakeSquarer(BaseTool):
    """Squares numbers. It notes each load in a file, and says where it ran."""

    def __init__(self, loads=None, broken=False):
        super().__init__()
        if broken:
            raise RuntimeError("the fake weights are corrupt")
        if loads:
            with open(loads.replace("HOST", socket.gethostname()), "a") as file:
                file.write(f"{socket.gethostname()} {os.environ.get('CUDA_VISIBLE_DEVICES')}\n")

    def get_name(self):
        return "squarer"

    @tool_method(pure=True, stores=("square",))
    def square(self, number: int, gate: str = ""):
        """Square a number, for ${price} or less.

        Args:
            number: The number.
            gate: A file to wait for.
        """
        while gate and not Path(gate).exists():
            Path(f"{gate}.{socket.gethostname()}").touch()
            time.sleep(0.05)
        value = {
            "square": number**2,
            "host": socket.gethostname(),
            "key": len(os.environ.get("FAKE_API_KEY", "")),
        }
        return ToolResult(value, variables={"square": number**2})

    @tool_method(pure=True, stores=("squares",))
    def squares(self, count: int):
        """The first squares, as an array."""
        return ToolResult(text="Stored $squares.", variables={"squares": np.arange(count) ** 2})

    @tool_method(pure=True, stores=())
    def total(self, numbers: np.ndarray):
        """Add up an array."""
        return ToolResult({"total": int(numbers.sum()), "host": socket.gethostname()})


@dataclass
class Number:
    id: str


class FakeSums(Pipeline):
    """Adds up `scale` times each square. From `data.gate_from` on, samples wait for a file."""

    cards = ()

    def check(self):
        super().check()
        if self.cfg.data.count < 0:
            raise ConfigError("data.count is negative.")

    def extra_gpus(self):
        return self.cfg.pipeline.gpus

    def use_gpus(self, cards):
        self.cards = cards

    def run(self, toolkit):
        if self.cfg.pipeline.scale == -9:
            os.kill(os.getpid(), 9)
        if self.cfg.pipeline.scale == 13:
            raise RuntimeError("13 is unlucky")
        return super().run(toolkit)

    def samples(self):
        return [Number(str(number)) for number in range(self.cfg.data.count)]

    async def process(self, sample, attempt):
        number, data = int(sample.id), self.cfg.data
        value = {"square": number**2}
        gate = data.gate if number >= data.gate_from else ""
        while gate and not self.cfg.tools and not Path(gate).exists():
            await asyncio.sleep(0.1)
        if self.cfg.tools:
            value = (await attempt.episode().acall("squarer.square", {"number": number, "gate": gate})).value
        attempt.record["output"] = value | {
            "scaled": value["square"] * self.cfg.pipeline.scale,
            "cards": list(self.cards),
            "process": os.getpid(),
            "restart": int(os.environ.get("SLURM_RESTART_COUNT", 0)),
        }

    def summarize(self, run, summary):
        summary["headline"]["sum"] = sum(record["output"].get("scaled", 0) for record in run.records())
