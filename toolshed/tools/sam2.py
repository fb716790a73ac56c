"""Segmentation with SAM 2. An image is encoded once, and each prompt then costs only the decoder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from toolshed._util.operational import Operational
from toolshed.errors import BadCall, ConfigError
from toolshed.geometry import Array
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.sdk.batching import batched
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.drawing import draw_boxes, draw_mask, draw_points
from toolshed.tools._vision.models import Pretrained, hub_ids
from toolshed.tools._vision.replies import rounded, stored

DEFAULT_MODEL = "facebook/sam2.1-hiera-small"

_STORES = ("segmentation_mask",)
_FACTS = ("iou", "pixel_count", "width", "height")


class Sam2SegmentationTool(BaseTool):
    """Cut out an object's mask, from points on it or a box around it.

    Args:
        model_id: A hub id or a folder.
        device: By default CUDA if the worker has a GPU, else the CPU.
        dtype: `float32`, `float16`, `bfloat16` or `auto`.
        mask_threshold: The logit above which a pixel belongs to the mask.
        erosion_px: Pixels to take off the mask's edge; 3 is a 7×7 erosion. A mask that would vanish is
            left whole. Set 0 to measure sizes.
    """

    def __init__(
        self,
        model_id: str = DEFAULT_MODEL,
        device: Operational[str | None] = None,
        dtype: str | None = None,
        mask_threshold: float = 0.15,
        erosion_px: int = 3,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not isinstance(erosion_px, int) or erosion_px < 0:
            raise ConfigError(f"sam2's erosion_px is {erosion_px!r}; set a whole number from 0.")
        self._threshold, self._erosion = mask_threshold, erosion_px
        self._net = Pretrained(model_id, dtype, device)
        if not self._net.config.model_type.startswith("sam2"):
            raise ConfigError(
                f"{model_id} is not a SAM 2 model. Set sam2's model_id to one like {DEFAULT_MODEL}."
            )
        self._net.load("Sam2Model", "Sam2Processor")
        self.version = self._net.version

    @classmethod
    def models(cls, args: Mapping[str, Any]) -> list[str]:
        """The hub ids that a tool with these arguments downloads."""
        return hub_ids(args.get("model_id", DEFAULT_MODEL))

    def get_name(self) -> str:
        return "sam2"

    @tool_method(pure=True, stores=_STORES, facts=_FACTS)
    def segment_from_point(self, image: Image.Image, x: float, y: float, *, _draw: bool = True) -> ToolResult:
        """Segment the object under one point.

        [[if:text]]Gives the mask's predicted IoU, a quality score from 0 to 1.[[/if:text]]
        [[if:image]]Returns the image with the mask in green and the point in red.[[/if:image]]
        [[if:vars]]Stores the boolean height x width mask as $segmentation_mask.[[/if:vars]]

        Args:
            image: The image to segment.
            x: The point's distance from the left, as a fraction of the width, from 0 to 1.
            y: The point's distance from the top, as a fraction of the height, from 0 to 1.
        """
        image = checks.photo(image)
        points = checks.fractions("x, y", [x, y], image.size)
        mask, scores = self._segment(image, input_points=points[None, None])
        prompt = f"the point ({x:.3f}, {y:.3f})"
        return self._reply(image, mask, scores, prompt, points, {"iou_score": float(scores.max())}, _draw)

    @tool_method(pure=True, stores=_STORES, facts=(*_FACTS, "count"))
    def segment_from_points(
        self, image: Image.Image, points: checks.Points, *, _draw: bool = True
    ) -> ToolResult:
        """Segment the one object that lies under all of several points.

        [[if:text]]Gives the mask's predicted IoU, a quality score from 0 to 1.[[/if:text]]
        [[if:image]]Returns the image with the mask in green and the points in red.[[/if:image]]
        [[if:vars]]Stores the boolean height x width mask as $segmentation_mask.[[/if:vars]]

        Args:
            image: The image to segment.
            points: [x, y] points on the object, in fractions of the image from 0 to 1.
        """
        image = checks.photo(image)
        marks = checks.fractions("points", points, image.size)
        mask, scores = self._segment(image, input_points=marks[None, None])
        return self._reply(
            image, mask, scores, f"{len(marks)} point(s)", marks, {"iou_scores": scores}, _draw
        )

    @tool_method(pure=True, stores=_STORES, facts=_FACTS)
    def segment_from_box(self, image: Image.Image, box: checks.Numbers, *, _draw: bool = True) -> ToolResult:
        """Segment the object that fills a box. Prefer this to the box's centre, which often misses it.

        [[if:text]]Gives the mask's predicted IoU, a quality score from 0 to 1.[[/if:text]]
        [[if:image]]Returns the image with the mask in green and the box in red.[[/if:image]]
        [[if:vars]]Stores the boolean height x width mask as $segmentation_mask.[[/if:vars]]

        Args:
            image: The image to segment.
            box: [x0, y0, x1, y1], the top left and bottom right corners in fractions of the image.
        """
        image, wanted = checks.photo(image), "[x0, y0, x1, y1] as fractions of the image"
        sides = checks.numbers("box", checks.array("box", box, wanted).ravel(), (4,), wanted)
        corners = checks.fractions("box", sides.reshape(2, 2), image.size)
        if (corners[0] >= corners[1]).any():
            raise BadCall(f"box {rounded(sides)} is empty. Send {wanted}, with x0 < x1 and y0 < y1.")
        mask, scores = self._segment(image, input_boxes=corners[None, None])
        prompt = f"the box {rounded(sides)}"
        result = self._reply(
            image, mask, scores, prompt, np.empty((0, 2)), {"iou_score": float(scores.max())}, _draw
        )
        result.image = [draw_boxes(picture, [(sides.tolist(), "")]) for picture in result.image]
        return result

    @batched(max_size=4, keep=16)
    def _encode(self, images: list[Image.Image]) -> list[list[Any]]:
        inputs = self._net.place(self._net.processor(images=images, return_tensors="pt"))
        with self._net.torch.inference_mode():
            levels = self._net.model.get_image_embeddings(inputs["pixel_values"])
            # A view would hold its whole batch in memory for as long as it is kept.
            return [[level[[index]] for level in levels] for index in range(len(images))]

    def _segment(self, image: Image.Image, erode: bool = True, **prompt: Array) -> tuple[Array, Array]:
        """The best mask for a prompt in fractions, and the predicted IoU of each candidate."""
        net, embeddings = self._net, self._encode(image)
        ((kind, marks),) = prompt.items()
        scaled = net.torch.tensor(marks * net.processor.target_size, dtype=net.torch.float32)
        # A point may mean a part or the whole, so it gets three candidates. A box is not ambiguous.
        boxed = kind == "input_boxes"
        outputs = net.forward(
            {
                kind: scaled.flatten(2) if boxed else scaled,
                "image_embeddings": embeddings,
                "multimask_output": not boxed,
            }
        )
        scores = outputs.iou_scores[0, 0].float().cpu().numpy()
        best = outputs.pred_masks[:, :, [int(scores.argmax())]].float()
        masks = net.processor.post_process_masks(best, [image.size[::-1]], mask_threshold=self._threshold)
        mask = masks[0][0, 0].cpu().numpy()
        return self._eroded(mask) if erode else mask, scores

    def _eroded(self, mask: Array) -> Array:
        if self._erosion and (eroded := ndimage.minimum_filter(mask, size=2 * self._erosion + 1)).any():
            return np.asarray(eroded)
        return mask

    def _reply(
        self,
        image: Image.Image,
        mask: Array,
        scores: Array,
        prompt: str,
        marks: Array,
        extra: dict[str, Any],
        draw: bool,
    ) -> ToolResult:
        iou, count = float(scores.max()), int(np.count_nonzero(mask))
        value, variables = {"mask": mask, **extra}, {"segmentation_mask": mask}
        facts = {"iou": iou, "pixel_count": count, "count": len(marks)}
        facts |= {"width": image.width, "height": image.height}
        if not count:
            return ToolResult(value, text=f"No object found from {prompt}.", outcome="no_result", facts=facts)
        return ToolResult(
            value,
            text=f"Segmented from {prompt}; predicted IoU {iou:.3f}.{stored(self, variables)}",
            image=draw_points(draw_mask(image, mask), marks) if draw and not self.no_output_image else None,
            variables=variables,
            facts=facts,
        )
