"""A run's images, each stored once under the hash of its content."""

from __future__ import annotations

import io
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from toolshed._util.files import replacing
from toolshed.errors import InputError
from toolshed.geometry import Array, Camera
from toolshed.images import attach_camera, attach_depth, camera_of, depth_of, load_depth, load_image
from toolshed.records.shapes import ImageRef
from toolshed.values.trusted import hash_bytes

_NAME = re.compile(r"blobs/[0-9a-f]{32}\.(png|jpg|tif)")


class Blobs:
    """The `blobs/` folder of the run at `root`. Safe to use from several threads."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, image: Image.Image, jpeg: bytes | None = None) -> ImageRef:
        """Store an image without loss: as PNG, or as the `jpeg` file that it was decoded from."""
        if image.mode not in ("1", "L", "I;16", "RGB", "RGBA"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        stem = hash_bytes(f"{image.mode}{image.size}".encode(), image.tobytes())
        png, jpg = ((self._root / f"blobs/{stem}.{kind}").exists() for kind in ("png", "jpg"))
        if jpg or (jpeg is not None and not png):
            return self._write(f"{stem}.jpg", image, jpeg)
        return self._write(f"{stem}.png", image, None)

    def put_with_depth(self, image: Image.Image, jpeg: bytes | None = None) -> ImageRef:
        """`put`, with the camera and the depth that the image carries, so that tools can run on it again."""
        ref, camera, depth = self.put(image, jpeg), camera_of(image), depth_of(image)
        if camera is not None:
            ref["camera"] = asdict(camera)
            if depth is not None:
                ref["depth"] = self._put_depth(depth)
        return ref

    def put_preview(self, image: Image.Image, longest_side: int = 1280) -> ImageRef:
        """Store a small JPEG copy, for looking at."""
        preview = image.convert("RGB")
        preview.thumbnail((longest_side, longest_side))
        file = io.BytesIO()
        preview.save(file, "JPEG", quality=88)
        return self._write(f"{hash_bytes(file.getvalue())}.jpg", preview, file.getvalue())

    def path(self, ref: ImageRef) -> Path:
        return self._path(ref["blob"])

    def depth_path(self, ref: ImageRef) -> Path | None:
        return self._path(ref["depth"]) if "depth" in ref else None

    def depth(self, ref: ImageRef) -> Array | None:
        """The measured depth that the image carried, in metres."""
        return None if (path := self.depth_path(ref)) is None else load_depth(path)

    def open_with_depth(self, ref: ImageRef) -> Image.Image:
        """The image as tools were given it, with its camera and depth."""
        image = load_image(self.path(ref), ref["width"] * ref["height"])
        if "camera" not in ref:
            return image
        camera, depth = Camera(**ref["camera"]), self.depth(ref)
        return attach_camera(image, camera) if depth is None else attach_depth(image, depth, camera)

    def open(self, ref: ImageRef) -> Image.Image:
        """The image, upright."""
        try:
            with Image.open(self.path(ref)) as image:
                return ImageOps.exif_transpose(image)
        except OSError as error:
            raise InputError(f"Cannot read an image of the run {self._root}: {error}") from error

    def _path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise InputError(f"{name[:100]!r} is not the name of a blob.")
        return self._root / name

    def _put_depth(self, depth: Array) -> str:
        values = np.ascontiguousarray(depth, np.float32)
        name = f"blobs/{hash_bytes(str(values.shape).encode(), values.data.cast('B'))}.tif"
        if not (self._root / name).exists():
            with replacing(self._root / name) as file:
                encoded = io.BytesIO()
                Image.fromarray(values).save(encoded, "TIFF", compression="tiff_adobe_deflate")
                file.write(encoded.getbuffer())
        return name

    def _write(self, name: str, image: Image.Image, encoded: bytes | None) -> ImageRef:
        path = self._root / "blobs" / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                if encoded is None:
                    # A copy, because saving keeps its options on the image, which threads share.
                    image.copy().save(file, "PNG", compress_level=1, icc_profile=None)
                else:
                    file.write(encoded)
        return {"blob": f"blobs/{name}", "width": image.width, "height": image.height}
