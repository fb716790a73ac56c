"""A table's image cell: bytes, base64, a data URI or a path, with optional measured depth."""

from __future__ import annotations

import base64
import binascii
import json
import os
import re
import tempfile
import unicodedata
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from PIL import Image

from toolshed.errors import InputError
from toolshed.geometry import Camera
from toolshed.images import (
    IMAGE_SUFFIXES,
    MAX_PIXELS,
    VIDEO_SUFFIXES,
    attach_depth,
    is_video,
    load_depth,
    load_image,
    to_rgb,
)
from toolshed.images.files import open_image
from toolshed.values.trusted import hash_bytes

# How PNG, JPEG, GIF, WebP, BMP, TIFF and NPY files start in base64.
_BASE64 = re.compile(r"(?:iVBORw0KGg|/9j/|R0lGOD|UklGR|Qk[0-3]|SUkq|TU0AK|k05VTVBZ)[A-Za-z0-9+/=\s_-]{24}")
_SAMPLE_BYTES = 16_384
_KEYS = ("bytes", "image", "base64", "data", "path", "image_path", "image_url", "url")
_VIDEO_KEYS = ("bytes", "video", "base64", "data", "path", "video_path", "video_url", "url")
_SUFFIXES = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)
_MAX_INDEX_CHARS = 64  # VLMEvalKit takes an image cell up to this length for another row's index


@dataclass(frozen=True)
class Picture:
    """An image that has been found but not decoded."""

    source: bytes | Path
    depth: bytes | Path | None = None
    depth_unit: str | float | None = None
    camera: Camera | None = None

    def load(self) -> Image.Image:
        """The RGB image, with its depth attached if it has any."""
        image = load_image(self.source)
        if self.depth is None or self.camera is None:
            return image
        return attach_depth(image, load_depth(self.depth, self.depth_unit), self.camera)

    def jpeg(self) -> bytes | None:
        """The file, if it is a JPEG."""
        head = self.source if isinstance(self.source, bytes) else _sampled(self.source, only_start=True)
        if not head.startswith(b"\xff\xd8"):
            return None
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()

    def fingerprint(self) -> str:
        """Changes with the image and its depth. A file goes by its size and three samples of its bytes."""
        parts = [
            _sampled(part) if isinstance(part, Path) else part for part in (self.source, self.depth or b"")
        ]
        return hash_bytes(*parts, repr((self.depth_unit, self.camera)).encode())

    def check_still(self) -> None:
        """Raise InputError for an animation or a file of several pages, of which `load` gives the first."""
        head = self.source if isinstance(self.source, bytes) else _sampled(self.source, only_start=True)
        # A phone's JPEG may hold more frames (MPO), but they are previews and gain maps of one photo.
        if head.startswith(b"\xff\xd8") or (head.startswith(b"\x89PNG") and _is_plain_png(head)):
            return
        try:
            with open_image(self.source, MAX_PIXELS) as image:
                is_animated = getattr(image, "is_animated", False)
        except InputError:
            if is_video(self.source):
                raise InputError(
                    "the image is a video; name its column with data.columns.video=NAME"
                ) from None
            return  # `load` reports it, as that one sample's bad input
        if is_animated:
            name = f" {self.source}" if isinstance(self.source, Path) else ""
            raise InputError(
                f"the image{name} has several frames or pages; give them as a list of images, "
                "or set data.first_frame=true to show only the first"
            )


def _is_plain_png(head: bytes) -> bool:
    """An animated PNG has an acTL chunk before its pixels."""
    pixels = head.find(b"IDAT", 0, _SAMPLE_BYTES)
    return pixels > 0 and b"acTL" not in head[:pixels]


def looks_like_image(cell: Any) -> bool:
    """By the cell's form alone: no file is looked for."""
    if isinstance(cell, str):
        is_path = cell[-6:].lower().endswith(_SUFFIXES)
        return is_path or cell.startswith("data:image/") or bool(_BASE64.match(cell) and "." not in cell)
    if isinstance(cell, dict):
        return any(looks_like_image(cell[key]) for key in _KEYS if key in cell)
    return isinstance(cell, bytes)


class ImagesByIndex:
    """VLMEvalKit stores a shared image once. The other rows hold the `index` of the row that has it.

    Args:
        rows: Gives each row's index and image cell. The first look-up reads the table twice, and keeps the
            shared images in a temporary file.
    """

    def __init__(self, rows: Callable[[], Iterable[tuple[str, Any]]]) -> None:
        self._rows = rows
        self._places: dict[str, tuple[int, int] | None] | None = None

    @staticmethod
    def may_be_index(cell: Any) -> bool:
        return isinstance(cell, int | float) or (isinstance(cell, str) and len(cell) <= _MAX_INDEX_CHARS)

    def get(self, index: str) -> Any:
        """The image cell of the row with this index, or None."""
        index = _whole(index)
        if self._places is None:
            self._places = self._store()
        if index not in self._places:
            return None
        if (place := self._places[index]) is None:
            raise InputError(f"the image is that of the row with the index {index}, but several rows have it")
        start, size = place
        return json.loads(os.pread(self._file.fileno(), size, start))

    def _store(self) -> dict[str, tuple[int, int] | None]:
        wanted = {_whole(cell) for _, cell in self._rows() if self.may_be_index(cell)}
        places: dict[str, tuple[int, int] | None] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for written, cell in self._rows():
            index = _whole(written)
            if index in wanted and isinstance(cell, str | list) and not self.may_be_index(cell):
                place = self._file.tell(), self._file.write(json.dumps(cell, default=str).encode())
                places[index] = None if index in places else place
        self._file.flush()
        return places


def _whole(index: Any) -> str:
    """pandas writes the whole numbers of a column with gaps as 1.0."""
    return str(index).removesuffix(".0")


def _sampled(path: Path, only_start: bool = False) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            if only_start:
                return file.read(_SAMPLE_BYTES)
            size = path.stat().st_size
            places = (0, size // 2, max(0, size - _SAMPLE_BYTES))
            return b"".join([b"%d" % size, *(os.pread(file.fileno(), _SAMPLE_BYTES, at) for at in places)])
    except OSError as error:
        raise InputError(f"the image {path} cannot be read: {error.strerror}") from None


def find_picture(cell: Any, roots: Sequence[Path], depth: Any = None) -> Picture:
    """Raises InputError if the image or its depth is missing. Relative paths are tried under each root."""
    return Picture(find_file(cell, roots), *_find_depth(depth, roots) or ())


def load_picture(cell: Any, roots: Sequence[Path], depth: Any = None) -> Image.Image:
    """The same, decoded. The cell may also be an image already, as `datasets` gives it to trainers."""
    if isinstance(cell, Mapping) and not cell.get("bytes") and isinstance(cell.get("image"), Image.Image):
        cell = cell["image"]
    if not isinstance(cell, Image.Image):
        picture = find_picture(cell, roots, depth)
        picture.check_still()
        return picture.load()
    if cell.format != "MPO" and getattr(cell, "is_animated", False):
        raise InputError("An image has several frames or pages. Give them as a list of images.")
    if (found := _find_depth(depth, roots)) is None:
        return to_rgb(cell)
    source, unit, camera = found
    return attach_depth(to_rgb(cell), load_depth(source, unit), camera)


def _find_depth(cell: Any, roots: Sequence[Path]) -> tuple[bytes | Path, str | float | None, Camera] | None:
    if not isinstance(cell, Mapping) or not cell.get("camera"):  # any other `depth` column is the user's own
        return None
    try:
        camera = Camera(**cell["camera"])
    except (TypeError, ValueError):
        raise InputError("the depth's camera needs the numbers fx, fy, cx, cy, width and height") from None
    return find_file(cell, roots), cell.get("unit"), camera


def find_file(cell: Any, roots: Sequence[Path], kind: str = "image") -> bytes | Path:
    """The bytes or the existing path that a cell gives. `kind` is `image` or `video`."""
    keys = _KEYS if kind == "image" else _VIDEO_KEYS
    for _ in range(2):  # {"image_url": {"url": ...}}
        if isinstance(cell, Mapping):
            named = {str(key).lower(): value for key, value in cell.items()}
            cell = next((named[key] for key in keys if named.get(key)), None)
    if isinstance(cell, bytes) and cell:
        return cell
    if not isinstance(cell, str) or not (text := cell.strip()):
        raise InputError(f"the {kind} is missing: give bytes, base64, a data URI or a path")
    if text[:5].lower() == "data:":
        return _decoded(text.partition(",")[2])
    if len(text) > 4096 or (_BASE64.match(text) and "." not in text):
        return _decoded(text)
    if re.match(r"(?i)(https?|s3|gs)://", text):
        raise InputError(f"the {kind} {text[:200]!r} is an address; download it and give its path")
    name = unquote(urlparse(text).path) if text.startswith("file://") else text
    spellings = (unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))
    for spelling in dict.fromkeys((name, *spellings)):
        for root in roots:
            try:
                if (path := root / Path(spelling).expanduser()).is_file():
                    return path
            except (OSError, RuntimeError):  # too long for a name, or an unknown ~user
                break
    raise InputError(f"the {kind} {text[:200]!r} is missing (looked in {roots[0]})")


def _decoded(text: str) -> bytes:
    try:
        data = base64.urlsafe_b64decode(text + "==")
    except (binascii.Error, ValueError):
        data = b""
    if not data:
        raise InputError("the image's base64 text is damaged; a spreadsheet cuts cells at 32,767 characters")
    return data
