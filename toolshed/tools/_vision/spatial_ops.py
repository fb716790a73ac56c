"""The methods of `vision_ops` that answer questions about 3D space."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from toolshed.errors import BadCall
from toolshed.geometry import Array, find_support, fit_inside, fit_object, inliers
from toolshed.geometry.cloud import camera_and_pixels
from toolshed.geometry.orientation import frame_around
from toolshed.geometry.space import closest_pair, free_places
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.drawing import draw_lines, draw_points
from toolshed.tools._vision.replies import rounded, stored

_NO_SURFACE = "No large level surface, such as a table or a floor, is in view."
_HEADROOM = 0.3  # metres


class SpatialOps(BaseTool):
    """Distances, the supporting plane, free space and fitting."""

    @tool_method(pure=True, stores=())
    def distance_between(
        self, point_cloud: Array, mask_a: Array, mask_b: Array, focal_length_px: float
    ) -> ToolResult:
        """Measure the distance between two objects in metres.

        [[if:text]]Gives the gap between their nearest visible surfaces, the distance between the centres of
        their 3D boxes, and those centres.[[/if:text]]

        Args:
            point_cloud: The scene's N x 3 points, such as $point_cloud.
            mask_a: The first object's mask. After a second segmentation it is $segmentation_mask_1.
            mask_b: The second object's mask, such as $segmentation_mask.
            focal_length_px: The focal length in pixels, such as $focal_length_px.
        """
        scene, first, a = checks.cloud_and_mask(point_cloud, mask_a, focal_length_px, "mask_a")
        _, second, b = checks.cloud_and_mask(scene, mask_b, focal_length_px, "mask_b")
        if np.array_equal(first, second):
            raise BadCall(
                "mask_a and mask_b are the same mask. Segment both objects, then send "
                "$segmentation_mask_1 and $segmentation_mask."
            )
        near_a, near_b = closest_pair(inliers(a, first), inliers(b, second))
        centres = [fit_object(scene, a, first)[0].centre, fit_object(scene, b, second)[0].centre]
        gap, apart = math.dist(near_a, near_b), math.dist(*centres)
        return ToolResult(
            {
                "gap": gap,
                "centre_distance": apart,
                "closest_points": [near_a.tolist(), near_b.tolist()],
                "centres": [centre.tolist() for centre in centres],
            },
            text=f"The gap between their nearest visible surfaces is {gap:.3f} m. Their centres are "
            f"{apart:.3f} m apart, at {rounded(centres[0])} and {rounded(centres[1])}.",
        )

    @tool_method(pure=True, stores=("up_direction", "support_plane"))
    def find_support_plane(self, point_cloud: Array) -> ToolResult:
        """Find the largest level surface, such as a table or a floor, and so which way is up.

        [[if:text]]Gives the up direction in the camera's frame, and the camera's height and tilt.[[/if:text]]
        [[if:vars]]Stores $up_direction, and $support_plane as [a, b, c, d], where ax + by + cz + d is a
        point's height above the surface.[[/if:vars]]

        Args:
            point_cloud: The scene's N x 3 points, such as $point_cloud.
        """
        plane = find_support(checks.points_3d(point_cloud))
        if plane is None:
            return ToolResult(text=_NO_SURFACE, outcome="no_result")
        up = plane.normal.tolist()
        tilt = math.degrees(math.atan2(-up[2], math.hypot(up[0], up[1])))
        variables = {"up_direction": up, "support_plane": [*up, plane.offset]}
        return ToolResult(
            {**variables, "camera_height": plane.offset, "camera_tilt_degrees": tilt},
            text=f"Up is {rounded(up)}. The camera is {plane.offset:.3f} m above the surface and looks "
            f"{abs(tilt):.1f} degrees {'down' if tilt >= 0 else 'up'}.{stored(self, variables)}",
            variables=variables,
        )

    @tool_method(pure=True, stores=("free_point_2d", "free_point_3d"))
    def find_free_space(
        self,
        point_cloud: Array,
        image: Image.Image,
        focal_length_px: float,
        radius: float,
        near: checks.Numbers | None = None,
    ) -> ToolResult:
        """Find an empty place for an object on the largest level surface, such as a table or a floor.

        [[if:text]]Gives the place in the image and in metres, and the free radius around it.[[/if:text]]
        [[if:image]]Returns the image with the place circled.[[/if:image]]
        [[if:vars]]Stores $free_point_2d and $free_point_3d.[[/if:vars]]

        Args:
            point_cloud: The scene's N x 3 points, such as $point_cloud.
            image: The image that the cloud was made from.
            focal_length_px: The focal length in pixels, such as $focal_length_px.
            radius: The radius in metres of the circle that the object needs.
            near: An [x, y] in fractions of the image to be close to. Leave it out for the roomiest place.
        """
        image, radius = checks.photo(image), checks.positive("radius", radius, "metres")
        target = None if near is None else checks.fractions("near", near, image.size)[0]
        scene = checks.cloud(point_cloud, focal_length_px, image.size)
        camera, _ = camera_and_pixels(scene)
        if camera.size != image.size:
            raise BadCall(
                f"point_cloud was made from a {camera.width}x{camera.height} image, but this one is "
                f"{image.width}x{image.height}. Send the image that the cloud was made from."
            )
        plane = find_support(scene)
        if plane is None:
            return ToolResult(text=_NO_SURFACE, outcome="no_result")
        places, radii = free_places(scene, plane, max(_HEADROOM, 2 * radius))
        if (most := radii.max(initial=0)) < radius:
            text = f"No free place has a radius of {radius:.3f} m; the largest has {most:.3f} m."
            return ToolResult(text=text, outcome="no_result")
        places, radii = places[radii >= radius], radii[radii >= radius]
        in_image = camera.project_normalized(places)
        best = (-radii if target is None else np.hypot(*((in_image - target) * image.size).T)).argmin()
        variables = {"free_point_2d": in_image[best].tolist(), "free_point_3d": places[best].tolist()}
        turns = np.linspace(0, 2 * np.pi, 49)
        rim = radius * np.stack([np.cos(turns), np.sin(turns)], axis=1) @ frame_around(plane.normal).T[:2]
        circle = camera.project_normalized(places[best] + rim)
        return ToolResult(
            {**variables, "free_radius": float(radii[best])},
            text=f"There is room at {rounded(in_image[best])} in the image, which is {rounded(places[best])} "
            f"in metres, with a free radius of {radii[best]:.3f} m.{stored(self, variables)}",
            image=None
            if self.no_output_image
            else draw_points(draw_lines(image, circle, [(i, i + 1) for i in range(48)]), in_image[best]),
            variables=variables,
        )

    @tool_method(pure=True, stores=())
    def box_fits(self, inner_extent: checks.Numbers, outer_extent: checks.Numbers) -> ToolResult:
        """Tell whether one box fits inside another, turned whichever way it takes.

        [[if:text]]Gives yes or no, and the room to spare along each side of the outer box.[[/if:text]]

        Args:
            inner_extent: The three sides in metres of the box to put in, such as $extent.
            outer_extent: The three inside sides in metres of the box or space that should hold it.
        """
        wanted = "three sides in metres, such as '$extent'"
        inner = checks.numbers("inner_extent", inner_extent, (3,), wanted)
        outer = checks.numbers("outer_extent", outer_extent, (3,), wanted)
        if inner.min() < 0 or outer.min() <= 0:
            raise BadCall(f"A side is negative, or a side of outer_extent is 0. Send {wanted}.")
        found = fit_inside(inner, outer)
        if found is None:
            text = f"No: a box of {rounded(inner)} m does not fit in {rounded(outer)} m."
            return ToolResult({"fits": False, "spare": None, "askew": False}, text=text)
        spare, askew = found
        return ToolResult(
            {"fits": True, "spare": spare.tolist(), "askew": askew},
            text=f"Yes: it fits{' only askew' if askew else ''}, with {rounded(spare)} m to spare.",
        )
