"""Tools that wait in place of models. Their results have real sizes, and say which image they came from."""

import contextlib
import time

import numpy as np
from PIL import Image

from toolshed import BaseTool, ToolResult, batched, tool_method

ENCODE_S, DECODE_S, CLOUD_S = 0.4, 0.02, 0.4
SIDE = 100  # of a mask's square


@contextlib.contextmanager
def _taking(seconds):
    started = time.perf_counter()
    yield
    time.sleep(max(0.0, started + seconds - time.perf_counter()))


def _number_of(image):
    return int.from_bytes(bytes(image.getpixel((0, 0))))


class FakeSegmenter(BaseTool):
    def get_name(self):
        return "segmenter"

    @batched(max_size=1, keep=16)
    def _encode(self, images):
        with _taking(ENCODE_S):
            return [*map(_number_of, images)]

    @tool_method(pure=True, stores=("mask",))
    def segment(self, image: Image.Image, x: int):
        """Store $mask."""
        number = self._encode(image)
        with _taking(DECODE_S):
            mask = np.zeros((image.height, image.width), bool)
            mask[:SIDE, x : x + SIDE] = True
            return ToolResult(text=f"Masked image {number}.", variables={"mask": mask})


class FakeDepth(BaseTool):
    """It keeps its last clouds, so that a host with no cache of its own does not repeat them either."""

    def get_name(self):
        return "depth"

    @batched(max_size=1, keep=4)
    def _lift(self, images):
        with _taking(CLOUD_S):
            (image,) = images
            cloud = np.full((image.height, image.width, 3), _number_of(image), np.float32)
            cloud[:SIDE, :, 0] = np.arange(image.width)
            return [cloud]

    @tool_method(pure=True, stores=("cloud",))
    def lift(self, image: Image.Image):
        """Store $cloud."""
        return ToolResult(text="Stored $cloud.", variables={"cloud": self._lift(image)})


class FakeBoxes(BaseTool):
    def get_name(self):
        return "boxes"

    @tool_method(pure=True, stores=())
    def fit(self, cloud: np.ndarray, mask: np.ndarray):
        """Fit a box to the masked points."""
        points = cloud.reshape(-1, 3)[np.flatnonzero(mask)]
        return ToolResult(text=f"A box from x={points[:, 0].min():.0f} in image {points[0, 2]:.0f}.")

    @tool_method(pure=True, stores=())
    def draw(self, image: Image.Image, x: int):
        """Return a picture as large as the image."""
        image.putpixel((x, 1), (255, 0, 0))
        return ToolResult(text="Drawn.", image=image)

    @tool_method(stores=())
    def echo(self, number: int):
        """Do nothing."""
        return ToolResult(text=str(number))
