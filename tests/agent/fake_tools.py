"""Small fake tools for the agent's tests, and calls to them."""

import threading

import numpy as np
from PIL import Image

from toolshed import BaseTool, Episode, ToolFault, ToolResult, tool_method
from toolshed.agent import Message, ToolCall, run_episode

RED, GREEN, BLUE = (250, 0, 0), (0, 250, 0), (0, 0, 250)


class FakeScene(BaseTool):
    """Fake vision."""

    def __init__(self, **options):
        super().__init__(**options)
        self.barrier = threading.Barrier(2)
        self.moves = 0

    def get_name(self):
        return "scene"

    @tool_method(pure=True, stores=("mask",))
    def segment(self, image: Image.Image, rows: int = 1):
        """Mask the top rows, and return a green and a blue picture."""
        mask = np.zeros((image.height, image.width), bool)
        mask[:rows] = True
        pictures = [Image.new("RGB", (20, 10), GREEN), Image.new("RGB", (30, 10), BLUE)]
        return ToolResult(
            text=f"Stored $mask of {image.width}x{image.height}.", image=pictures, variables={"mask": mask}
        )

    @tool_method(pure=True, stores=())
    def area(self, mask: np.ndarray):
        """Count a mask's pixels."""
        return int(mask.sum())

    @tool_method(pure=True, stores=())
    def echo(self, text: str = "nothing", _mock_data=None):
        """Repeat the text."""
        return _mock_data or text

    @tool_method(side_effects=False, stores=())
    def meet(self):
        """Return once a second call is running."""
        self.barrier.wait(60)
        return "met"

    @tool_method(stores=())
    def move(self):
        """Change the world."""
        self.moves += 1
        return "moved"

    @tool_method(side_effects=False, stores=())
    def fail(self, fault: bool = False):
        """Raise."""
        raise ToolFault("the camera is unplugged") if fault else KeyError("oops")


SCENE = {"scene": {"import_path": "tests.agent.fake_tools:FakeScene", "timeout": 300, "max_retries": 0}}


def call(method, **arguments):
    return ToolCall(f"scene.{method}", arguments)


def photo(size=(40, 30), colour=RED):
    return Image.new("RGB", size, colour)


async def play(provider, limits=None, images=None, text="How large is it?", **settings):
    """One episode on the fake scene, in this process."""
    images = [photo()] if images is None else images
    prompt = [Message("system", "Be exact."), Message("user", text, images)]
    with Episode(None, images, local_tools=[FakeScene()]) as episode:
        return await run_episode(provider, episode, prompt, limits, **settings)
