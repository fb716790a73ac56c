"""Operations on images, masks and points that need no model."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from toolshed import images
from toolshed.errors import BadCall
from toolshed.geometry import Array, PointCloud
from toolshed.geometry.cloud import MAX_DEPTH
from toolshed.sdk.base import tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.drawing import draw_lines
from toolshed.tools._vision.replies import rounded, stored
from toolshed.tools._vision.spatial_ops import SpatialOps

_CROP_FACTS = ("left", "top", "right", "bottom", "width", "height")
_MAX_CHANNELS = 64
_MAX_LISTED = 16


class VisionOpsTool(SpatialOps):
    """Read values at points, crop, draw, project, and measure space."""

    def get_name(self) -> str:
        return "vision_ops"

    @tool_method(pure=True, stores=())
    def index_at(self, data: Any, u: float, v: float) -> ToolResult:
        """Read the value at one point of a depth map, mask or image, or the 3D point of a cloud there.

        Args:
            data: What to read, such as $depth_map.
            u: The point's distance from the left, as a fraction of the width, from 0 to 1.
            v: The point's distance from the top, as a fraction of the height, from 0 to 1.
        """
        if isinstance(data, PointCloud) and data.camera is not None:
            column, row = _pixel(u, v, data.camera.size)
            found = np.asarray(data)[data.pixels == row * data.camera.width + column]
            value = found[0] if len(found) else np.array(np.nan)
        else:
            grid = _grid(data)
            column, row = _pixel(u, v, (grid.shape[1], grid.shape[0]))
            value = np.asarray(grid[row, column])
        where = f"({u:.3f}, {v:.3f})"
        if not np.isfinite(value).all():
            far = f", or a depth map: clouds end at {MAX_DEPTH:g} m" if isinstance(data, PointCloud) else ""
            text = f"There is no reading at {where}. Try a point nearby{far}."
            return ToolResult(text=text, outcome="no_result")
        note = " In a depth map, 0 means no reading." if value.dtype.kind == "f" and not value.any() else ""
        return ToolResult(value.tolist(), text=f"The value at {where} is {value.tolist()}.{note}")

    @tool_method(pure=True, stores=("cropped_image",), facts=(*_CROP_FACTS, "count"))
    def point_crop(self, image: Image.Image, points: checks.Points) -> ToolResult:
        """Crop an image to the smallest rectangle that holds some points.

        [[if:image]]Returns the crop.[[/if:image]]
        [[if:vars]]Stores it as $cropped_image.[[/if:vars]]

        Args:
            image: The image to crop.
            points: Two or more [x, y] points, in fractions of the image from 0 to 1.
        """
        image = checks.photo(image)
        pixels = (checks.fractions("points", points, image.size, least=2) * image.size).astype(int)
        (left, top), (right, bottom) = pixels.min(axis=0).tolist(), pixels.max(axis=0).tolist()
        if left == right or top == bottom:
            raise BadCall("The points span no area. Send points that differ in both x and y.")
        box = left, top, right, bottom
        part = images.crop(image, box)
        return self._cropped("cropped_image", part, box, f"around {len(pixels)} points", count=len(pixels))

    @tool_method(pure=True, stores=("masked_crop",), facts=(*_CROP_FACTS, "coverage"))
    def mask_crop(self, image: Image.Image, mask: Array) -> ToolResult:
        """Crop an image to a mask, and make all that is outside the mask white.

        [[if:image]]Returns the crop.[[/if:image]]
        [[if:vars]]Stores it as $masked_crop.[[/if:vars]]

        Args:
            image: The image to crop.
            mask: A mask of the same image, such as $segmentation_mask.
        """
        image = checks.photo(image)
        chosen = checks.mask("mask", mask, image.size)
        rows, columns = np.flatnonzero(chosen.any(axis=1)), np.flatnonzero(chosen.any(axis=0))
        box = int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
        part, inside = images.crop(image, box), chosen[box[1] : box[3], box[0] : box[2]]
        part.paste("white", mask=Image.fromarray(~inside))
        coverage = 100 * float(inside.mean())
        return self._cropped("masked_crop", part, box, f"{coverage:.1f}% of it mask", coverage=coverage)

    @tool_method(pure=True, stores=("drawn_polygon",), requires_image_output=True, facts=("count",))
    def draw_polygon(self, image: Image.Image, points: checks.Points) -> ToolResult:
        """Draw a closed red outline on an image.

        [[if:vars]]Stores the picture as $drawn_polygon.[[/if:vars]]

        Args:
            image: The image to draw on.
            points: Three or more [x, y] corners in order, in fractions of the image from 0 to 1.
        """
        image = checks.photo(image)
        corners = checks.fractions("points", points, image.size, least=3)
        picture = draw_lines(image, corners, [(i - 1, i) for i in range(len(corners))])
        variables = {"drawn_polygon": picture}
        text = f"Drew a polygon of {len(corners)} points.{stored(self, variables)}"
        return ToolResult(
            picture, text=text, image=picture, variables=variables, facts={"count": len(corners)}
        )

    @tool_method(pure=True, stores=("projected_2d_points",), facts=("count",))
    def project_3d_points_to_2d(
        self, points: checks.Points, focal_length_px: float, width: int, height: int
    ) -> ToolResult:
        """Find the pixels at which 3D points appear in the image.

        [[if:vars]]Stores the N x 2 pixels as $projected_2d_points.[[/if:vars]]

        Args:
            points: [x, y, z] points in metres, with x right, y down and z forward.
            focal_length_px: The focal length in pixels, such as $focal_length_px.
            width: The image's width in pixels.
            height: The image's height in pixels.
        """
        camera = checks.camera(focal_length_px, width, height)
        if isinstance(points, PointCloud) and points.camera is not None:
            camera = points.camera.resized(width, height)
        xyz = checks.numbers("points", points, (-1, 3), "[x, y, z] points in metres")
        if (xyz[:, 2] <= 0).any():
            raise BadCall("A point is at or behind the camera. Send points with z above 0.")
        return _projected("projected_2d_points", camera.project(xyz), "pixels", digits=1)

    @tool_method(pure=True, stores=("projected_3d_points",), facts=("count",))
    def project_2d_points_to_3d(
        self,
        points: checks.Points,
        point_depth: checks.Numbers,
        focal_length_px: float,
        width: int,
        height: int,
    ) -> ToolResult:
        """Find the 3D points seen at pixels of known depth, in metres with x right, y down and z forward.

        [[if:vars]]Stores the N x 3 points as $projected_3d_points.[[/if:vars]]

        Args:
            points: [x, y] points in pixels, not in fractions.
            point_depth: Each point's depth in metres, or $depth_map to read them from.
            focal_length_px: The focal length in pixels, such as $focal_length_px.
            width: The image's width in pixels.
            height: The image's height in pixels.
        """
        camera = checks.camera(focal_length_px, width, height)
        pixels = checks.numbers("points", points, (-1, 2), "[x, y] points in pixels")
        if (pixels < 0).any() or (pixels > camera.size).any():
            raise BadCall(f"A point is outside the image. Send pixels from (0, 0) to ({width}, {height}).")
        if pixels.max() <= 1 and (pixels % 1).any():
            raise BadCall(f"These look like fractions. Send pixels: multiply x by {width} and y by {height}.")
        depths = np.asarray(checks.array("point_depth", point_depth, "depths in metres"))
        if depths.shape == (height, width):
            columns, rows = np.minimum(pixels.astype(int), (width - 1, height - 1)).T
            depths = depths[rows, columns]
        if depths.size not in (1, len(pixels)):
            raise BadCall(
                f"point_depth has shape {depths.shape}. Send one depth for each of the {len(pixels)} points, "
                f"or a {height}x{width} depth map."
            )
        if not ((depths > 0) & np.isfinite(depths)).all():
            raise BadCall("A point's depth is 0, negative or NaN. Send points that have a depth above 0.")
        return _projected(
            "projected_3d_points", camera.back_project(pixels, depths.ravel()), "metres", digits=3
        )

    def _cropped(
        self, name: str, part: Image.Image, box: tuple[int, int, int, int], detail: str, **facts: float
    ) -> ToolResult:
        return ToolResult(
            part,
            text=f"Cropped from pixel {box[:2]} to {box[2:]}: {part.width}x{part.height}, {detail}."
            + stored(self, {name: part}),
            image=part,
            variables={name: part},
            facts=facts | dict(zip(_CROP_FACTS, (*box, *part.size), strict=True)),
        )


def _pixel(u: float, v: float, size: tuple[int, int]) -> Array:
    return np.asarray(checks.to_pixels(checks.fractions("u, v", [u, v], size), size)[0])


def _grid(data: Any) -> Array:
    wanted = "a height x width map or an image, such as '$depth_map'"
    if isinstance(data, Image.Image):
        data = checks.photo(data) if data.mode == "P" else data
    grid = np.asarray(checks.array("data", data, wanted))
    bare_cloud = grid.ndim == 2 and grid.shape[1] == 3 and len(grid) > 3 * checks.MAX_ASPECT
    if grid.ndim not in (2, 3) or not grid.size or grid[0, 0].size > _MAX_CHANNELS or bare_cloud:
        raise BadCall(f"data must be {wanted}; got shape {grid.shape}.")
    return grid


def _projected(name: str, points: Array, unit: str, digits: int) -> ToolResult:
    listed = f": {rounded(points, digits)}" if len(points) <= _MAX_LISTED else ""
    text = f"Projected {len(points)} point(s) to {unit}{listed}."
    return ToolResult(points, text=text, variables={name: points}, facts={"count": len(points)})
