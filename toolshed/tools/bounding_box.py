"""An object's oriented 3D box, from a point cloud and the object's mask."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from toolshed.errors import ConfigError, unknown
from toolshed.geometry import EDGES, Array
from toolshed.geometry.boxes import Upright, measure_object
from toolshed.geometry.cloud import camera_and_pixels
from toolshed.geometry.up import find_up
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.replies import rounded

_STORES = ("obb_corners_3d", "obb_corners_2d", "extent", "edges")
_NEAREST = 1e-3  # a corner behind the camera is drawn as if it were this far in front


class BoundingBoxTool(BaseTool):
    """Measure an object's size, place and orientation as a 3D box.

    Args:
        remove_outliers: Drop depth that bleeds in at the mask's edge and through its gaps.
        upright: Whether the box of an object on a table or floor stands on it. True suits objects known to
            stand; False always gives the smallest box; `auto` stands it unless tilting saves a quarter.
    """

    def __init__(self, remove_outliers: bool = True, upright: Upright = "auto", **options: Any) -> None:
        if upright not in (True, False, "auto"):
            raise ConfigError(unknown("value of upright", upright, ("true", "false", "auto")))
        super().__init__(**options)
        self._remove_outliers, self._upright = remove_outliers, upright

    def get_name(self) -> str:
        return "bounding_box"

    @tool_method(
        pure=True, stores=_STORES, facts=(*_STORES, "centre", "volume", "kept_points", "total_points")
    )
    def compute_bbox(
        self, point_cloud: Array, mask: Array, focal_length_px: float, _up: list[float] | None = None
    ) -> ToolResult:
        """Fit a tight oriented 3D box around the points of a masked object.

        [[if:text]]Gives the 8 corners in metres and as fractions of the image, the 12 edges as pairs of
        corners, the sides (extent) from the longest, and the volume.[[/if:text]]
        [[if:vars]]Stores $obb_corners_3d, $obb_corners_2d, $extent and $edges.[[/if:vars]]

        Args:
            point_cloud: The scene's N x 3 points, such as $point_cloud.
            mask: The object's mask in the same image, such as $segmentation_mask.
            focal_length_px: The focal length in pixels, such as $focal_length_px.
        """
        scene, chosen, points = checks.cloud_and_mask(point_cloud, mask, focal_length_px)
        measured = measure_object(
            scene, points, chosen, remove_outliers=self._remove_outliers, upright=self._upright
        )
        box, kept = measured.box, measured.point_count
        in_front = np.maximum(box.corners, [-np.inf, -np.inf, _NEAREST])
        variables = {
            "obb_corners_3d": box.corners.tolist(),
            "obb_corners_2d": camera_and_pixels(scene)[0].project_normalized(in_front).tolist(),
            "extent": box.extent.tolist(),
            "edges": [list(edge) for edge in EDGES],
        }
        counts = {"kept_points": kept, "mask_points": len(points), "total_points": np.shape(point_cloud)[0]}
        value = {
            **variables,
            **counts,
            "centre": box.centre.tolist(),
            "rotation": box.rotation.tolist(),
            "volume": box.volume,
            "degenerate": box.degenerate,
        }
        if _up is not None:  # from the episode's context; `describe_view` finds it
            value["height"] = measured.height(np.asarray(_up))
            value["unseen_foot"] = measured.unseen_foot(np.asarray(_up))
        facts = value | {key: rounded(value[key]) for key in (*_STORES[:3], "centre")}
        lines = [
            f"Fitted a box to {kept}/{counts['total_points']} points.",
            f"3D corners (m): {facts['obb_corners_3d']}",
            f"2D corners (fractions of the image): {facts['obb_corners_2d']}",
            f"Edges: {facts['edges']}",
            f"Extent (m): {facts['extent']}",
            f"Volume: {box.volume:.3f} m^3",
        ]
        if box.degenerate:
            lines.append(
                "The fit is degenerate: the points are flat or too few, so the thickness is unknown."
            )
        return ToolResult(value, text="\n".join(lines), variables=variables, facts=facts)

    def describe_view(self, point_cloud: Array, depth_value: Any = None) -> ToolResult:
        """Give a cloud's camera and which way is up. It serves programs, and models are not told of it.

        A caller passes handles, and so learns these few numbers without fetching the cloud.

        Args:
            point_cloud: The scene's N x 3 points.
            depth_value: The value of the depth call that gave them, which says where they came from.
        """
        camera, up = getattr(point_cloud, "camera", None), find_up(checks.points_3d(point_cloud))
        given = depth_value if isinstance(depth_value, dict) else {}
        return ToolResult(
            {
                "camera": asdict(camera) if camera else None,
                "depth_source": given.get("depth_source"),
                "focal_source": given.get("focal_source"),
                "up": up.direction.tolist() if up else None,
                "up_source": up.source if up else None,
            }
        )
