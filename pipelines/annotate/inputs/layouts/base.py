"""What a layout tells about its frames."""

from __future__ import annotations

import abc
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from toolshed._util.documents import decode_text, parse_document
from toolshed.errors import InputError
from toolshed.geometry import Array, Camera
from toolshed.images.depth import read_stored_depth

from ..calibration import Calibration
from ..camera_files import read_limited
from ..folders import Folder

MAX_INDEX_BYTES = 128 * 2**20
_MAX_EDITED_BYTES = 2**16  # lenient JSON is slow, and only programs write larger files


class Layout(abc.ABC):
    """One scene or recording of a data set. To add one, subclass this and list it in `_LAYOUTS`."""

    name: str
    label = ""  # the file that gives its cameras, if one does
    depth_unit: float | None = None  # metres in one stored unit, if the layout fixes that
    published_camera: Camera | None = None  # for photos of its size, when no file gives a camera
    about_published_camera = ""
    about_missing_unit = ""  # if set, a depth map without a stated unit is refused with this advice

    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    @abc.abstractmethod
    def find(cls, folder: Folder) -> Self | None:
        """The layout, if the folder unmistakably has it. Raises `InputError` if its files are damaged."""

    @abc.abstractmethod
    def depth_map(self, photo: Path) -> Path | None:
        """Where the layout keeps the depth of a photo that it covers. The file need not exist."""

    def covers(self, photo: Path) -> bool:
        """Whether a photo in or below the root is one of its frames."""
        return photo.parent == self.root

    def calibration(self, photo: Path) -> Calibration:
        """What its files say about a photo that it covers. Raises `InputError`."""
        return {}

    def reads(self, name: str) -> bool:
        """Whether it accounts for a file of this name, which would otherwise be reported as unused."""
        return False

    def about_missing_depth(self, photo: Path) -> str | None:
        """What to say of a photo that it covers and whose depth map was not found."""
        return None

    def lists_as_no_photo(self, image: Path) -> bool:
        """Whether its index names this image as a depth map or a mask."""
        return False

    def is_copy(self, folder_name: str) -> bool:
        """Whether a subfolder only repeats the photos."""
        return False

    def read_depth(self, path: Path, max_pixels: int, has_unit: bool) -> Array:
        """The numbers in one of its depth maps, as they are stored."""
        return read_stored_depth(path, max_pixels, has_unit)

    def align(self, depth: Array, path: Path, camera: Camera, is_nominal: bool) -> tuple[Array, list[str]]:
        """The depth map of the file `path` as the photo's camera sees it, with warnings."""
        return depth, []


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the clause of a `ValueError` into an error that names the file."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"Cannot use {path}: {error}.") from None


def read_index(path: Path) -> Any:
    """A JSON file that describes every frame. Raises `ValueError` with a clause."""
    data = read_limited(path, MAX_INDEX_BYTES)
    if len(data) <= _MAX_EDITED_BYTES:
        return parse_document(data, is_json=True)
    try:
        return json.loads(decode_text(data))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON at line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise ValueError("it is nested too deep") from None
