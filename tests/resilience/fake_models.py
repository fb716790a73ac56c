"""Fake tools whose replicas can be broken from outside, and whose answers come from files."""

import os
import time
from pathlib import Path

from toolshed import BaseTool, ToolFault, tool_method


class FakeBreakable(BaseTool):
    """A replica fails, in words that no list knows, while a file in `cache` is named after its process."""

    def __init__(self, cache):
        super().__init__()
        self.marks = Path(cache)

    def get_name(self):
        return "breakable"

    def _work(self, x):
        if (mark := self.marks / str(os.getpid())).exists():
            raise ToolFault("no luck") if mark.read_text() == "fault" else ValueError("all weights are NaN")
        time.sleep(0.005)
        return 100 // x

    @tool_method(pure=True)
    def pure(self, x: int):
        return self._work(x)

    @tool_method
    def impure(self, x: int):
        return self._work(x)


class FakeLone(FakeBreakable):
    impure = None


class FakeModel(BaseTool):
    """Answers with what its checkpoint held when it was loaded."""

    def __init__(self, checkpoint, name="model"):
        super().__init__()
        self.name, self.weights = name, next(Path(checkpoint).rglob("weights.*")).read_text()
        if self.weights == "corrupt":
            raise ValueError("the weights are corrupt")

    def get_name(self):
        return self.name

    @tool_method(pure=True)
    def answer(self, x: int = 0):
        return self.weights


def model(tool_class="FakeModel", **config):
    return {"import_path": f"tests.resilience.fake_models:{tool_class}", "timeout": 300} | config


def train(folder, weights, file="weights.pt"):
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(weights)
    return {"checkpoint": str(folder)}
