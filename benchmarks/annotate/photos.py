"""The benchmark's photos: different views cut from the five everyday photos that scikit-image ships."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageOps


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> Path:
    """Write `count` JPEG files with no depth or EXIF data. The first so many are always the same."""
    left, right, _ = skimage.data.stereo_motorcycle()
    sources = [left, skimage.data.coffee(), skimage.data.chelsea(), skimage.data.astronaut(), right]
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for number in range(count):
        source = Image.fromarray(sources[number % len(sources)])
        border, centre = rng.uniform(0, 0.08), tuple(rng.uniform(0, 1, 2))
        photo = ImageOps.fit(source, size, Image.Resampling.BICUBIC, border, centre)
        (ImageOps.mirror(photo) if number % 2 else photo).save(folder / f"{number:04}.jpg", quality=92)
    return folder
