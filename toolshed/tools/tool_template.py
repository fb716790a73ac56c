"""Copy this file to write a tool. It works as it stands: it finds the bright pixels of an image.

Host your copy by naming it in a tool config:

    {"brightness": {"import_path": "my_tools:BrightnessTool", "args": {"blur_px": 2}}}
"""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from toolshed import BadCall, BaseTool, ToolResult, batched, tool_method


class BrightnessTool(BaseTool):
    """Find the bright parts of an image."""  # Models read this line.

    version = "1"  # Part of every cache key: change it when the same call starts to give another result.

    def __init__(self, blur_px: float = 0.0, **options: Any) -> None:
        super().__init__(**options)  # no_output_image, exclude_methods and the like
        # Import heavy libraries and load weights here, not at the top: then only workers need them.
        self._blur = ImageFilter.GaussianBlur(blur_px)

    def get_name(self) -> str:
        return "brightness"

    # The signature and the docstring are the schema, the validation and the documentation.
    # `pure` lets the pool merge, cache and retry calls; leave it out if a call changes anything.
    @tool_method(pure=True, stores=("bright_mask",))
    def find_bright(self, image: Image.Image, level: float = 0.8) -> ToolResult:
        """Find the pixels that are brighter than a level.

        [[if:text]]Gives their share of the image.[[/if:text]]
        [[if:image]]Returns them in white on black.[[/if:image]]
        [[if:vars]]Stores them as $bright_mask.[[/if:vars]]

        Args:
            image: The image to search.
            level: From 0 (black) to 1 (white).
        """
        if not 0 <= level <= 1:
            raise BadCall(f"level is {level}. Send a fraction from 0 to 1.")  # The model reads this.
        mask = self._brightness(image) > level
        if not mask.any():
            return ToolResult(0.0, text="No pixel is that bright.", outcome="no_result")
        return ToolResult(
            float(mask.mean()),
            text=f"{mask.mean():.1%} of the image is brighter than {level}.",
            image=Image.fromarray(mask),
            variables={"bright_mask": mask},
        )

    # Optional: a model's forward pass goes here. It is written for a list and called with one item;
    # the worker fills the list from the calls that wait, and keeps the last four results.
    @batched(max_size=8, keep=4)
    def _brightness(self, images: list[Image.Image]) -> list[np.ndarray[Any, Any]]:
        return [np.asarray(image.convert("L").filter(self._blur)) / 255 for image in images]
