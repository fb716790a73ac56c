"""The demo's photo, written out as a user's own RGB-D files would be."""

from __future__ import annotations

from pathlib import Path

from PIL import Image

from toolshed._util.files import replacing, write_json
from toolshed.demo_photo import CREDIT, motorcycle

__all__ = ["CREDIT", "write_example"]


def write_example(folder: Path) -> None:
    """Write motorcycle.png with its depth map and camera file, unless they are there."""
    camera_file = folder / "motorcycle.camera.json"
    if camera_file.exists():
        return
    photo, depth_mm, camera = motorcycle()
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in (("motorcycle.png", photo), ("motorcycle.depth.png", Image.fromarray(depth_mm))):
        with replacing(folder / name) as file:
            image.save(file, "PNG")
    write_json(
        camera_file, {key: getattr(camera, key) for key in ("fx", "fy", "cx", "cy")} | {"depth_unit": "mm"}
    )
