"""The demo's photo, written out as a user's own RGB-D files would be."""

from __future__ import annotations

from pathlib import Path

from PIL import Image

from toolshed.example_photo import CREDIT as CREDIT
from toolshed.example_photo import example_photo
from toolshed.records.files import replacing, write_json


def write_example(folder: Path) -> None:
    """Write motorcycle.png with its depth map and camera file, unless they are there."""
    camera_file = folder / "motorcycle.camera.json"
    if camera_file.exists():
        return
    photo, depth_mm, camera = example_photo()
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in (("motorcycle.png", photo), ("motorcycle.depth.png", Image.fromarray(depth_mm))):
        with replacing(folder / name) as file:
            image.save(file, "PNG")
    calibration = {name: getattr(camera, name) for name in ("fx", "fy", "cx", "cy")}
    write_json(camera_file, calibration | {"depth_unit": "mm"})
