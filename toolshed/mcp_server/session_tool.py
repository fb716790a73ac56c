"""The functions with which an MCP client brings images in, and looks after its variables."""

from __future__ import annotations

import base64
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from toolshed._util.files import plain
from toolshed.errors import BadCall, InputError, unknown
from toolshed.images import load_image
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult

MAX_IMAGE_BYTES = 32 * 2**20
MAX_VALUE_CHARS = 20_000

_NAME = re.compile(r"[^\W\d]\w{0,63}")


class SessionTool(BaseTool):
    """The session's images and variables."""

    def __init__(self, image_dir: Path | None) -> None:
        super().__init__()
        self._image_dir = image_dir

    def get_name(self) -> str:
        return "session"

    @tool_method(side_effects=False, stores=())
    def add_image(self, path: str = "", data: str = "") -> ToolResult:
        """Bring in an image, and get the image_index by which the tools take it. Give path or data.

        Args:
            path: An image file on the server's machine.
            data: The file's bytes as base64, or as a data URI.
        """
        if bool(path) == bool(data):
            raise BadCall("Give either path or data.")
        try:
            image = load_image(self._file(path) if path else _decoded(data))
        except InputError as error:
            raise BadCall(str(error)) from None
        return ToolResult(None, text=f"An image of {image.width}x{image.height}.", image=image)

    @tool_method(side_effects=False, stores=())
    def list_variables(self, _variables: Any = None, _images: Any = None) -> ToolResult:
        """List the stored variables and the images."""
        lines = [f"${name}: {_kind(value)}" for name, value in _variables.items()]
        lines += [f"image_index {index}: {_kind(image)}" for index, image in enumerate(_images)]
        return ToolResult("\n".join(lines) or "There are no variables and no images.")

    @tool_method(side_effects=False, stores=())
    def get_variable(self, name: str, _variables: Any = None) -> ToolResult:
        """Read a stored variable as JSON, or see it if it is an image. A large array is only described.

        Args:
            name: Its name, without the $.
        """
        if (name := name.removeprefix("$")) not in _variables:
            raise BadCall(unknown("variable", name, _variables))
        value = _variables[name]
        if isinstance(value, Image.Image):
            return ToolResult(_kind(value), image=value)
        text = json.dumps(plain(value, _kind), ensure_ascii=False)
        return ToolResult(text if len(text) <= MAX_VALUE_CHARS else f"Too long to show: {_kind(value)}.")

    @tool_method(side_effects=False)
    def set_variable(self, name: str, value: Any) -> ToolResult:
        """Store a value, which later calls can pass as $name.

        Args:
            name: Letters, digits and underscores.
            value: Any JSON value.
        """
        if not _NAME.fullmatch(name):
            raise BadCall("name must be up to 64 letters, digits and underscores, with no $ or digit first.")
        return ToolResult(f"Stored as ${name}.", variables={name: value})

    @tool_method(side_effects=False, stores=())
    def close(self) -> ToolResult:
        """Forget the session's images and variables. Do this when a task is done."""
        return ToolResult("The session is closed.")

    def _file(self, path: str) -> Path:
        if self._image_dir is None:
            raise BadCall("This server reads no files. Send the image as data, or start it with --image-dir.")
        try:
            file = Path(path.removeprefix("file://")).expanduser()
            file = (file if self._image_dir == Path("/") else self._image_dir / file).resolve()
        except (OSError, ValueError, RuntimeError):
            raise BadCall(f"{path[:200]!r} is not a valid path.") from None
        if not file.is_relative_to(self._image_dir):
            raise BadCall(f"This server reads only files inside {self._image_dir}.")
        return file


def _decoded(data: str) -> bytes:
    if len(data) > MAX_IMAGE_BYTES * 1.4:
        raise BadCall(f"The image is larger than {MAX_IMAGE_BYTES >> 20} MB. Scale it down.")
    text = "".join((data.partition(",")[2] if data.startswith("data:") else data).split())
    try:
        return base64.b64decode(text.rstrip("=") + "=" * (-len(text.rstrip("=")) % 4), b"-_", validate=True)
    except ValueError:
        raise BadCall("data is not base64. For a file on the server's machine, give path.") from None


def _kind(value: Any) -> str:
    if isinstance(value, Image.Image):
        return f"an image of {value.width}x{value.height}"
    if isinstance(value, np.ndarray):
        return f"an array of {'x'.join(map(str, value.shape))} {value.dtype}"
    if isinstance(value, list | tuple | dict | str):
        return f"a {type(value).__name__} of length {len(value)}"
    return str(value)[:100]
