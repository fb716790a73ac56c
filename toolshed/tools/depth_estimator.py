"""Metric depth, focal length and point cloud: measured if the image carries them, else estimated."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from toolshed._util.operational import Operational
from toolshed.errors import ConfigError
from toolshed.geometry import Array, Camera
from toolshed.images import camera_of, depth_of, exif_focal_length
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.sdk.batching import batched
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.models import ZOE_DEPTH, Pretrained, hub_ids, in_groups, pick_device
from toolshed.tools._vision.replies import CLOUD_VARIABLES, DEPTH_FACTS, DEPTH_VARIABLES, depth_result

DEPTH_PRO = "apple/DepthPro-hf"
SMALL_MODEL = "depth-anything/Depth-Anything-V2-Metric-Indoor-Small-hf"

_METRIC_FAMILIES = ("depth_pro", "zoedepth", "glpn")

#: A depth map, and the focal length in pixels if the model predicts one.
Estimate = tuple[Array, float | None]


class DepthEstimatorTool(BaseTool):
    """Measure how far away each pixel of an image is, in metres.

    Args:
        checkpoint_path: Apple's `depth_pro.pt`, which selects the same weights in transformers' format
            and need not exist; or a folder in that format.
        model_id: A hub id or a folder. `auto` is Depth Pro on a GPU and a small indoor model on a CPU.
            With None only RGB-D images have depth.
        field_of_view: Degrees along the image's longer side, assumed when nothing gives a focal length.
        dtype: `float32`, `float16`, `bfloat16` or `auto`.
        device: By default CUDA if the worker has a GPU, else the CPU.
    """

    def __init__(
        self,
        checkpoint_path: str | None = None,
        model_id: str | None = "auto",
        field_of_view: float = 60.0,
        dtype: str | None = None,
        device: Operational[str | None] = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not 0 < field_of_view < 180:
            raise ConfigError(f"field_of_view is {field_of_view}; set it between 0 and 180 degrees.")
        self._field_of_view = field_of_view
        model_id = _chosen(checkpoint_path, model_id)
        if model_id == "auto":
            model_id = DEPTH_PRO if pick_device(device).startswith("cuda") else SMALL_MODEL
        self._has_model = model_id is not None
        self.version = "measured depth only"
        if model_id is not None:
            self._net = Pretrained(model_id, dtype, device)
            config = self._net.config
            metric = getattr(config, "depth_estimation_type", None) == "metric"
            if not metric and config.model_type not in _METRIC_FAMILIES:
                raise ConfigError(f"{model_id} gives relative depth, not metres. Use one like {ZOE_DEPTH}.")
            self._net.load("AutoModelForDepthEstimation", "AutoImageProcessor")
            self.version = self._net.version

    @classmethod
    def models(cls, args: Mapping[str, Any]) -> list[str]:
        """The hub ids that a tool with these arguments may download."""
        model_id = _chosen(args.get("checkpoint_path"), args.get("model_id", "auto"))
        return [DEPTH_PRO, SMALL_MODEL] if model_id == "auto" else hub_ids(model_id)

    def get_name(self) -> str:
        return "depth_estimator"

    @tool_method(pure=True, stores=DEPTH_VARIABLES, facts=DEPTH_FACTS)
    def estimate_depth(self, image: Image.Image, *, _draw: bool = True) -> ToolResult:
        """Get the depth of each pixel in metres, and the camera's focal length.

        [[if:text]]Gives the size, the focal length and the least, greatest and mean depth.[[/if:text]]
        [[if:image]]Returns the depth in colour, from blue (near) to red (far).[[/if:image]]
        [[if:vars]]Stores $depth_map (height x width) and $focal_length_px.[[/if:vars]]

        Args:
            image: The image to measure.
        """
        return self._measure(image, with_cloud=False, draw=_draw)

    @tool_method(pure=True, stores=CLOUD_VARIABLES, facts=DEPTH_FACTS)
    def estimate_depth_with_pointcloud(self, image: Image.Image, *, _draw: bool = True) -> ToolResult:
        """Get the depth of each pixel and its 3D point, in metres with x right, y down and z forward.

        [[if:text]]Gives the size, the number of points and their least, greatest and mean z.[[/if:text]]
        [[if:image]]Returns the depth in colour, from blue (near) to red (far).[[/if:image]]
        [[if:vars]]Stores $depth_map (height x width), $focal_length_px and $point_cloud (N x 3).[[/if:vars]]

        Args:
            image: The image to measure.
        """
        return self._measure(image, with_cloud=True, draw=_draw)

    def _measure(self, image: Image.Image, with_cloud: bool, draw: bool) -> ToolResult:
        rgb = checks.photo(image)
        depth, camera, predicted = depth_of(image), camera_of(image), None
        estimated = depth is None
        if depth is None:
            if not self._has_model:
                text = "This image has no measured depth, and this tool set has no depth model."
                return ToolResult(text=text, outcome="no_result")
            depth, predicted = self._estimate(rgb)
        if camera is not None:
            source = "calibration"
            if predicted:  # such a model's depth is proportional to the focal length that it assumes
                depth = depth * (camera.fx / predicted)
        elif predicted:
            camera, source = Camera.centred(predicted, *image.size), "model"
        elif focal := exif_focal_length(image):
            camera, source = Camera.centred(focal, *image.size), "exif"
        else:
            camera, source = Camera.from_field_of_view(self._field_of_view, *image.size), "field_of_view"
        return depth_result(
            self, depth, camera, with_cloud=with_cloud, focal_source=source, estimated=estimated, draw=draw
        )

    @batched(max_size=4, keep=2)
    def _estimate(self, images: list[Image.Image]) -> list[Estimate]:
        if self._net.config.model_type == "zoedepth":
            # It chooses its indoor or its outdoor head by one vote of the whole batch, so that an image's
            # depth would depend on the other images.
            return [self._run([image])[0] for image in images]
        return in_groups(images, lambda image: image.size, self._run)

    def _run(self, images: list[Image.Image]) -> list[Estimate]:
        outputs = self._net.forward(self._net.processor(images=images, return_tensors="pt"))
        for name in ("predicted_depth", "field_of_view"):
            if outputs.get(name) is not None:
                outputs[name] = outputs[name].float()
        finish = self._net.processor.post_process_depth_estimation
        sizes = [image.size[::-1] for image in images]
        # ZoeDepth's processor pads the image, and needs the size from before to take the padding off again.
        padded = {"source_sizes": sizes} if "source_sizes" in inspect.signature(finish).parameters else {}
        return [
            (
                result["predicted_depth"].reshape(sizes[0]).cpu().numpy(),
                None if result.get("focal_length") is None else float(result["focal_length"]),
            )
            for result in finish(outputs, target_sizes=sizes, **padded)
        ]


def _chosen(checkpoint_path: str | None, model_id: str | None) -> str | None:
    if checkpoint_path is None:
        return model_id
    if model_id not in ("auto", DEPTH_PRO):
        raise ConfigError("The depth estimator has both checkpoint_path and model_id. Keep one.")
    path = Path(checkpoint_path).expanduser()
    if path.name == "depth_pro.pt":
        return DEPTH_PRO
    if not path.is_dir():
        raise ConfigError(
            f"checkpoint_path is {checkpoint_path}. Give Apple's depth_pro.pt, or a folder in transformers' "
            "format; other .pt files must be converted first."
        )
    return str(path)
