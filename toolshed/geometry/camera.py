"""A pinhole camera. Metres; x right, y down, z forward; pixel centres at whole numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolshed.errors import InputError

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Camera:
    """Focal lengths and principal point in pixels, for an image of `width` × `height`."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    def __post_init__(self) -> None:
        for name in ("fx", "fy", "cx", "cy"):  # plain numbers, so that equal cameras hash alike
            object.__setattr__(self, name, float(getattr(self, name)))
        for name in ("width", "height"):
            object.__setattr__(self, name, int(getattr(self, name)))
        finite = all(map(math.isfinite, (self.fx, self.fy, self.cx, self.cy)))
        if not finite or min(self.fx, self.fy, self.width, self.height) <= 0:
            raise InputError(f"{self} is no camera: give finite pixels, with fx, fy and the size above 0.")

    @classmethod
    def centred(cls, focal_length_px: float, width: int, height: int) -> Camera:
        """A camera of which only the focal length is known."""
        return cls(focal_length_px, focal_length_px, width / 2, height / 2, width, height)

    @classmethod
    def from_field_of_view(cls, degrees: float, width: int, height: int) -> Camera:
        """A centred camera that sees `degrees` along the image's longer side."""
        return cls.centred(max(width, height) / 2 / math.tan(math.radians(degrees) / 2), width, height)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def project(self, points: ArrayLike) -> Array:
        """The (column, row) of N×3 points, as N×2. A point at or behind the camera gives NaN."""
        xyz = np.asarray(points, dtype=np.float64)
        z = np.where(xyz[..., 2] > 0, xyz[..., 2], np.nan)
        return np.stack([self.fx * xyz[..., 0] / z + self.cx, self.fy * xyz[..., 1] / z + self.cy], axis=-1)

    def project_normalized(self, points: ArrayLike) -> Array:
        """As `project`, in fractions of the image's width and height."""
        return self.project(points) / self.size

    def back_project(self, pixels: ArrayLike, depth: ArrayLike) -> Array:
        """The points seen at N×2 (column, row) pixels, at their depths along z."""
        uv, z = np.asarray(pixels, dtype=np.float64), np.asarray(depth, dtype=np.float64)
        x, y = (uv[..., 0] - self.cx) * z / self.fx, (uv[..., 1] - self.cy) * z / self.fy
        return np.stack([x, y, np.broadcast_to(z, x.shape)], axis=-1)

    def cropped(self, left: int, top: int, right: int, bottom: int) -> Camera:
        return replace(self, cx=self.cx - left, cy=self.cy - top, width=right - left, height=bottom - top)

    def resized(self, width: int, height: int) -> Camera:
        if (width, height) == self.size:
            return self
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return Camera(self.fx * sx, self.fy * sy, cx, cy, width, height)
