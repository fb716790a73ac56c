"""Several views in one metric frame: the cameras' poses, a joined cloud, and questions about both."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from PIL import Image

from toolshed._util.operational import Operational
from toolshed.errors import BadCall, ConfigError, require
from toolshed.geometry import Camera
from toolshed.geometry.cloud import MAX_DEPTH
from toolshed.geometry.poses import motion_between, offset_from
from toolshed.images import camera_of, depth_of, exif_focal_length
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._scene import depth_anything_3, sentences
from toolshed.tools._scene.matching import join_by_features
from toolshed.tools._scene.reconstruction import assemble, checked, points_seen, view_of
from toolshed.tools._scene.top_view import draw_from_above
from toolshed.tools._scene.views import View
from toolshed.tools._vision import checks
from toolshed.tools._vision.models import hub_ids
from toolshed.tools._vision.replies import rounded, stored
from toolshed.tools._vision.several import Images, chosen_images
from toolshed.tools.depth_estimator import DepthEstimatorTool

_POINT = "[x, y, z] in metres, as scene.locate gives it"
_MIN_OFFSET = 0.005  # metres; two places that are nearer than this, seen from above, have no direction


class SceneTool(BaseTool):
    """Join several images of one place into one 3D frame, and measure in it.

    Args:
        backend: `features` matches features with OpenCV. `depth_anything_3` runs that model.
        model_id: A hub id or a folder. For `features`, the depth model for images without measured depth, as
            `depth_estimator` takes it; by default there is none. For `depth_anything_3`, its checkpoint.
        field_of_view: Degrees along the image's longer side, assumed when nothing gives a focal length.
        device: By default CUDA if the worker has a GPU, else the CPU.
    """

    def __init__(
        self,
        backend: Literal["features", "depth_anything_3"] = "features",
        model_id: str | None = None,
        field_of_view: float = 60.0,
        device: Operational[str | None] = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not 0 < field_of_view < 180:
            raise ConfigError(f"field_of_view is {field_of_view}; set it between 0 and 180 degrees.")
        self._field_of_view, self._join = field_of_view, join_by_features
        self._depth: DepthEstimatorTool | None = None
        if backend == "depth_anything_3":
            model = depth_anything_3.DepthAnything3(model_id or depth_anything_3.DEFAULT_MODEL, device)
            self._join, self.version = model.join, model.version
        elif backend == "features":
            self.version = f"OpenCV {require('cv2', 'views').__version__}"
            if model_id is not None:
                self._depth = DepthEstimatorTool(None, model_id, field_of_view, device=device)
                self.version += f", {self._depth.version}"
        else:
            raise ConfigError(f"scene's backend is {backend!r}; set it to features or depth_anything_3.")
        self._needs_depth = backend == "features"

    @classmethod
    def models(cls, args: Mapping[str, Any]) -> list[str]:
        """The hub ids that a tool with these arguments may download."""
        if args.get("backend") == "depth_anything_3":
            return hub_ids(args.get("model_id") or depth_anything_3.DEFAULT_MODEL)
        return DepthEstimatorTool.models({"model_id": args.get("model_id")})

    def get_name(self) -> str:
        return "scene"

    @tool_method(pure=True, stores=("reconstruction",))
    def reconstruct(self, images: Images = None, _images: Any = None, _inputs: Any = None) -> ToolResult:
        """Find where each image was taken, and join the images into one point cloud, in metres.

        The shared frame is the first image's camera: x right, y down, z forward.
        [[if:image]]Returns a view from above with the cameras.[[/if:image]]
        [[if:vars]]Stores $reconstruction, with poses (N x 4 x 4, camera to world) and points.[[/if:vars]]

        Args:
            images: The indices of overlapping images of one place. Leave it out for all input images.
        """
        chosen = chosen_images(images, _images, _inputs)
        indices, views = list(chosen), [self._view(image, list(chosen.values())) for image in chosen.values()]
        if self._needs_depth and all(view.depth is None for view in views):
            text = "No image has measured depth, and this tool set gives scene no depth model (its model_id)."
            return ToolResult({"groups": [[index] for index in indices]}, text=text, outcome="no_result")
        joined = self._join(views)
        if joined.poses is None:
            groups = [[indices[view] for view in group] for group in joined.groups]
            return ToolResult({"groups": groups}, text=sentences.not_joined(groups), outcome="no_result")
        scene = assemble(joined.views, joined.poses, indices)
        variables = {"reconstruction": scene}
        picture = None if self.no_output_image else draw_from_above(scene, np.empty((0, 3)))[0]
        text = sentences.joined(scene) + stored(self, variables)
        return ToolResult(scene, text=text, image=picture, variables=variables)

    @tool_method(pure=True, stores=())
    def camera_motion(self, reconstruction: Any, from_index: int, to_index: int) -> ToolResult:
        """Tell how the camera moved and turned between two images, as seen from the first of them.

        Gives right, forward (level), up and distance in metres, and turn_right and tilt_up in degrees.

        Args:
            reconstruction: What scene.reconstruct gave, such as $reconstruction.
            from_index: The image at the start.
            to_index: The image at the end.
        """
        scene = checked(reconstruction)
        start, end = (scene["poses"][view_of(scene, index)] for index in (from_index, to_index))
        motion = motion_between(start, end, scene["up"])
        text = f"From image {from_index} to image {to_index} the camera {sentences.motion(motion)}."
        return ToolResult(asdict(motion), text=text)

    @tool_method(pure=True, stores=("position",))
    def locate(
        self,
        reconstruction: Any,
        image_index: int,
        x: float | None = None,
        y: float | None = None,
        mask: Any = None,
    ) -> ToolResult:
        """Find where a point of an image, or the visible part of an object, is in the shared frame.

        Gives its position, [x, y, z] in metres.[[if:vars]] Stores it as $position.[[/if:vars]]

        Args:
            reconstruction: What scene.reconstruct gave, such as $reconstruction.
            image_index: The image that shows it.
            x: The point's distance from the left, as a fraction of the width, from 0 to 1.
            y: The point's distance from the top, as a fraction of the height, from 0 to 1.
            mask: In place of x and y, the object's mask in that image, such as $segmentation_mask.
        """
        scene = checked(reconstruction)
        view = view_of(scene, image_index)
        if not (x is None) == (y is None) != (mask is None):
            raise BadCall("Send either both x and y, or mask.")
        size = scene["cameras"][view].size
        where = checks.fractions("x, y", [x, y], size)[0] if mask is None else checks.mask("mask", mask, size)
        if not len(points := points_seen(scene, view, where)):
            return ToolResult(text=f"Image {image_index} has no depth there.", outcome="no_result")
        variables = {"position": np.median(points, axis=0)}
        text = f"It is at {rounded(variables['position'])} in the shared frame.{stored(self, variables)}"
        return ToolResult(dict(variables), text=text, variables=variables)

    @tool_method(pure=True, stores=())
    def direction(
        self, reconstruction: Any, position: checks.Numbers, facing: checks.Numbers, target: checks.Numbers
    ) -> ToolResult:
        """Tell where a target lies for someone who stands at one place and faces another.

        Gives angle (degrees to the right of straight ahead, from -180 to 180), side (front, right, back or
        left), quadrant (such as front-left), and right, forward, up and distance in metres.

        Args:
            reconstruction: What scene.reconstruct gave, such as $reconstruction.
            position: Where the person stands, as [x, y, z] in the shared frame.
            facing: The place that the person faces.
            target: The place to tell the direction of.
        """
        up = checked(reconstruction)["up"]
        given = {"position": position, "facing": facing, "target": target}
        places = {name: checks.numbers(name, value, (3,), _POINT) for name, value in given.items()}
        for name in ("facing", "target"):
            if np.linalg.norm(np.cross(places[name] - places["position"], up)) < _MIN_OFFSET:
                text = f"Seen from above, {name} and position are the same place, so there is no direction."
                return ToolResult(text=text, outcome="no_result")
        right, forward, rise = offset_from(**places, up=up).tolist()
        angle, distance = math.degrees(math.atan2(right, forward)), math.hypot(right, forward, rise)
        side = ("front", "right", "back", "left")[round(angle / 90) % 4]
        quadrant = f"{'front' if forward >= 0 else 'back'}-{'right' if right >= 0 else 'left'}"
        value = {"angle": angle, "side": side, "quadrant": quadrant, "distance": distance}
        text = (
            f"The target is {sentences.signed(angle, '.0f', 'degrees', 'right', 'left')} of straight ahead: "
            f"{quadrant}, and most nearly {side}. It is {sentences.offset(right, forward, rise)}."
        )
        return ToolResult(value | {"right": right, "forward": forward, "up": rise}, text=text)

    @tool_method(pure=True, stores=(), requires_image_output=True)
    def view_from_above(self, reconstruction: Any, points: checks.Points | None = None) -> ToolResult:
        """Draw the scene from above, with the numbered cameras. The first camera looks towards the top.

        Args:
            reconstruction: What scene.reconstruct gave, such as $reconstruction.
            points: Up to 26 places to mark A, B, C..., each as [x, y, z] in the shared frame.
        """
        is_empty = points is None or (isinstance(points, list) and not points)
        marks = (
            np.empty((0, 3)) if is_empty else checks.numbers("points", points, (-1, 3), f"a list of {_POINT}")
        )
        if len(marks) > 26:
            raise BadCall(f"points has {len(marks):,} places. Send at most 26.")
        picture, metres = draw_from_above(checked(reconstruction), marks)
        return ToolResult(picture, text=f"The view from above is {metres:.2f} m wide.", image=picture)

    def _view(self, image: Image.Image, others: list[Image.Image]) -> View:
        rgb, depth, camera = checks.photo(image), depth_of(image), camera_of(image)
        if depth is None and self._depth is not None:
            found = self._depth.estimate_depth(image, _draw=False)
            if found.outcome == "ok":
                camera = Camera(**found.value["camera"])
                return View(rgb, camera, found.value["depth_map"], "estimated", found.value["focal_source"])
        source = "calibration"
        if camera is None and (focal := exif_focal_length(image)):
            camera, source = Camera.centred(focal, *image.size), "exif"
        if camera is None:
            camera = next(filter(None, (camera_of(one) for one in others if one.size == image.size)), None)
            source = "other_image"
        if camera is None:
            camera, source = Camera.from_field_of_view(self._field_of_view, *image.size), "field_of_view"
        if depth is None or not np.any((depth > 0) & (depth < MAX_DEPTH)):
            return View(rgb, camera, None, "none", source)
        return View(rgb, camera, np.asarray(depth, np.float32), "measured", source)
