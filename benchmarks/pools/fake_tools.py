"""Fake tools whose own work is nothing, or fixed, so that what is measured is the serving."""

import time

import numpy as np
from PIL import Image

from toolshed import BaseTool, ToolResult, tool_method


class FakeWork(BaseTool):
    """Calls of a known cost."""

    def __init__(self, **options):
        super().__init__(**options)
        self._cloud = np.ones((1080 * 1920, 3), np.float32)  # 25 MB

    def get_name(self):
        return "work"

    @tool_method(pure=True, stores=())
    def empty(self, number: int):
        return ToolResult(number)

    @tool_method
    def impure(self, number: int):
        return ToolResult(number)

    @tool_method(pure=True, stores=())
    def wait(self, number: int):
        time.sleep(0.05)
        return ToolResult(number)

    @tool_method(pure=True, stores=("cloud",))
    def lift(self, image: Image.Image):
        return ToolResult(self._cloud, text="a cloud", variables={"cloud": self._cloud})

    @tool_method(pure=True, stores=())
    def count(self, cloud: np.ndarray):
        return ToolResult(len(cloud))

    @tool_method(pure=True, stores=("mask",))
    def mask(self, image: Image.Image, number: int):
        mask = np.full(100_000, number % 256, np.uint8)
        return ToolResult(number, variables={"mask": mask})

    @tool_method(pure=True, stores=())
    def first(self, mask: np.ndarray, number: int):
        return ToolResult((int(mask[0]), number))
