"""The pointing tool for the tiny task's images."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageColor

from toolshed import BadCall, BaseTool, ToolResult, tool_method
from toolshed.tools._vision import checks


class ColourPointer(BaseTool):
    """Find a square by its colour."""

    def get_name(self) -> str:
        return "pointer"

    @tool_method(pure=True, stores=())
    def detect_one(self, image: Image.Image, colour: str) -> ToolResult:
        """Get the (x, y) centre of the square of a colour.

        Args:
            image: The image to search.
            colour: The colour's name.
        """
        try:
            wanted = ImageColor.getcolor(colour, "RGB")
        except ValueError:
            raise BadCall("Send a colour's name.") from None
        rows, columns = np.nonzero((np.asarray(checks.photo(image)) == wanted).all(axis=-1))
        if not rows.size:
            return ToolResult(text="No square has that colour.", outcome="no_result")
        x, y = (columns.mean() + 0.5) / image.width, (rows.mean() + 0.5) / image.height
        return ToolResult((x, y), text=f"It is at ({x:.1f}, {y:.1f}).")
