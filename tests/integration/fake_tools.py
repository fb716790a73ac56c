"""Three tools that chain through variables, and whose answers tell whose image they began with."""

import time
from pathlib import Path

import numpy as np
from PIL import Image

from toolshed import BaseTool, ToolResult, tool_method
from toolshed.errors import ToolFault

SIDE = 400  # so that $layer is in a segment of shared memory, and $sum, at half its size, in Ray's store
SUM_BYTES = 4 * SIDE**2


class Painter(BaseTool):
    def get_name(self):
        return "painter"

    @tool_method(pure=True)
    def red(self, image: Image.Image) -> ToolResult:
        """Store the red of an image as $layer.

        Args:
            image: The image.
        """
        layer = np.full((SIDE, SIDE), image.getpixel((0, 0))[0], np.int64)
        return ToolResult(text="Stored $layer.", variables={"layer": layer})

    @tool_method(pure=True)
    def swatch(self, colour: list[int], side: int = 56) -> ToolResult:
        """Show a square.

        Args:
            colour: Red, green and blue.
            side: Its size in pixels.
        """
        return ToolResult(text="A swatch.", image=Image.new("RGB", (side, side), tuple(colour)))

    @tool_method(pure=True)
    def size(self, image: Image.Image) -> ToolResult:
        """Tell an image's size, and whether it has a depth map.

        Args:
            image: The image.
        """
        return ToolResult(text=f"{image.width}x{image.height}, depth: {'depth' in image.info}")


class Adder(BaseTool):
    def get_name(self):
        return "adder"

    @tool_method(pure=True)
    def add(self, layer: np.ndarray, amount: int) -> ToolResult:
        """Store a layer plus a number as $sum.

        Args:
            layer: The layer.
            amount: The number.
        """
        time.sleep(0.01)
        return ToolResult(text="Stored $sum.", variables={"sum": (layer + amount).astype(np.int32)})


class Reader(BaseTool):
    def get_name(self):
        return "reader"

    @tool_method(pure=True)
    def read(self, layer: np.ndarray, fuse: str = "") -> ToolResult:
        """Tell a layer's value.

        Args:
            layer: The layer.
            fuse: A file that holds how many more calls are to fail.
        """
        _burn(fuse)
        return ToolResult(text=f"The value is {int(layer[0, 0])}.")

    @tool_method
    def act(self, fuse: str) -> ToolResult:
        """Change the world.

        Args:
            fuse: As for `read`.
        """
        _burn(fuse)
        return ToolResult(text="Done.")


def _burn(fuse):
    if fuse and (left := int(Path(fuse).read_text())):
        Path(fuse).write_text(str(left - 1))
        raise ToolFault("the fuse blew")


#: Without a cache, whatever stays stored is a leak. Without retries, each fault comes through.
TOOLS = {
    name.lower(): {"import_path": f"tests.integration.fake_tools:{name}", "cache_mb": 0, "max_retries": 0}
    for name in ("Painter", "Adder", "Reader")
}
