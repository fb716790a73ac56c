"""Moving images between a conversation and its variables."""

from __future__ import annotations

import re
from typing import Annotated

from PIL import Image

from toolshed.errors import BadCall
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.sdk.spec import BY_NAME
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.values.trusted import digest


class VisualIO(BaseTool):
    """Store an image as a variable, or look at a stored one."""

    def get_name(self) -> str:
        return "visual_io"

    @tool_method(pure=True, stores=("*",))
    def store_image(self, image: Image.Image, name: str | None = None) -> ToolResult:
        """Store an image as a variable, for code and other tools to use.

        Args:
            image: The image to store.
            name: The variable's name, of letters, digits and _. Leave it out to have one made up.
        """
        checks.photo(image)
        name = name.removeprefix("$") if name else f"var_image_{digest(image)[:8]}"
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
            raise BadCall("name must be up to 100 letters, digits and _, not starting with a digit.")
        if self.no_output_vars:
            return ToolResult(name, text=f"Variables are off, so {name} was not stored.", outcome="no_result")
        return ToolResult(name, text=f"Stored the image as ${name}.", variables={name: image})

    @tool_method(pure=True, stores=())
    def view_image(self, image: Annotated[Image.Image, BY_NAME]) -> ToolResult:
        """Look at a stored image, such as one that code made.

        Args:
            image: The variable that holds it, such as $result.
        """
        shown = checks.photo(image)
        return ToolResult(image, text=f"The image is {image.width}x{image.height}.", image=shown)
