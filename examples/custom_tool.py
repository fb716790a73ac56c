"""Write a tool, host it, and pass its variable to a built-in tool as a model would.

Needs no model and no GPU:  python examples/custom_tool.py
"""

from typing import Literal

import numpy as np
from PIL import Image

from toolshed import BaseTool, ToolResult, start_toolkit, tool_method


class Colours(BaseTool):
    """Find things by their colour."""

    def get_name(self) -> str:
        return "colours"

    @tool_method(pure=True, stores=("colour_mask",))
    def find(self, image: Image.Image, colour: Literal["red", "green", "blue"]) -> ToolResult:
        """Mask the pixels of one colour, and store the mask as $colour_mask.

        Args:
            image: The image to search.
            colour: The colour to look for.
        """
        pixels = np.asarray(image.convert("RGB"), int)
        mask = 2 * pixels[..., ("red", "green", "blue").index(colour)] > pixels.sum(-1)
        if not mask.any():
            return ToolResult(mask, text=f"Nothing is {colour}.", outcome="no_result")
        return ToolResult(mask, text=f"{mask.mean():.0%} is {colour}.", variables={"colour_mask": mask})


if __name__ == "__main__":
    picture = Image.new("RGB", (100, 100), "white")
    picture.paste("red", (20, 30, 60, 80))

    # From a config file, name its module instead: import_path: custom_tool:Colours
    tools = {"colours": {"import_path": "__main__:Colours"}, "vision_ops": {}}
    with start_toolkit(tools, "custom_example") as toolkit, toolkit.episode([picture]) as episode:
        print(episode.call("colours.find", {"image_index": 0, "colour": "pink"}))  # the types are checked
        print(episode.call("colours.find", {"image_index": 0, "colour": "red"}))
        print(episode.call("vision_ops.mask_crop", {"image_index": 0, "mask": "$colour_mask"}))
