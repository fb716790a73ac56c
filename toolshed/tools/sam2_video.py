"""SAM 2 with one more function, which follows an object through frames.

It is a class of its own so that models which were trained on `sam2` keep seeing the functions that they know.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from toolshed._util.operational import Operational
from toolshed.errors import BadCall
from toolshed.geometry import Array
from toolshed.geometry.cloud import sample_rows
from toolshed.images import frame_of
from toolshed.sdk.base import tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks
from toolshed.tools._vision.drawing import draw_boxes, draw_mask
from toolshed.tools._vision.models import Pretrained
from toolshed.tools._vision.replies import rounded, stored
from toolshed.tools._vision.several import Images, chosen_images
from toolshed.tools.sam2 import DEFAULT_MODEL, Sam2SegmentationTool

_SHOWN, _COLUMNS, _TILE = 12, 4, 320  # the picture of a track


class Sam2VideoTool(Sam2SegmentationTool):
    """Cut out an object's mask from points or a box, and follow it through a video.

    Args:
        model_id: A hub id or a folder. The other arguments are those of `sam2`.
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
        super().__init__(model_id, device, dtype, mask_threshold, erosion_px, **options)
        self._video = Pretrained(model_id, dtype, device)
        self._video.load("Sam2VideoModel", "Sam2VideoProcessor")

    @tool_method(pure=True, stores=("masks",))
    def track(
        self,
        image_index: int,
        x: float | None = None,
        y: float | None = None,
        mask: Any = None,
        images: Images = None,
        _images: Any = None,
        _inputs: Any = None,
    ) -> ToolResult:
        """Follow one object through the frames of a video, forwards and backwards from one frame.

        [[if:text]]Gives a point on the object in each frame that shows it.[[/if:text]]
        [[if:image]]Returns some of the frames with the mask in green.[[/if:image]]
        [[if:vars]]Stores $masks (frames x height x width), in the order of the images.[[/if:vars]]

        Args:
            image_index: The frame in which you mark the object.
            x: A point on it: the distance from the left, as a fraction of the width, from 0 to 1.
            y: The point's distance from the top, as a fraction of the height, from 0 to 1.
            mask: In place of x and y, its mask in that frame, such as $segmentation_mask.
            images: The frames' indices, in order of time. Leave it out for all input images.
        """
        chosen = chosen_images(images, _images, _inputs)
        if images is None:
            chosen = _same_video(chosen, image_index)
        indices, frames = list(chosen), [checks.photo(image) for image in chosen.values()]
        if image_index not in indices:
            raise BadCall(f"image_index must be one of the frames to follow it through: {indices}.")
        if len({frame.size for frame in frames}) > 1:
            raise BadCall("These images differ in size. Name the frames of one video in images.")
        if not (x is None) == (y is None) != (mask is None):
            raise BadCall("Send either both x and y, or mask.")
        start, size = indices.index(image_index), frames[0].size
        if mask is None:
            # The image model chooses among a point's three readings, as segment_from_point does.
            point = checks.fractions("x, y", [x, y], size)
            mask = self._segment(frames[start], erode=False, input_points=point[None, None])[0]
            if not mask.any():
                return ToolResult(text=f"No object found at ({x:.3f}, {y:.3f}).", outcome="no_result")
        masks = np.zeros((len(frames), *size[::-1]), bool)
        for position, found in self._follow(frames, start, checks.mask("mask", mask, size)):
            masks[position] = self._eroded(found)
        points = {index: _inner_point(one) for index, one in zip(indices, masks, strict=True) if one.any()}
        variables = {"masks": masks}
        places = ", ".join(f"{index}: {rounded(point, 2)}" for index, point in points.items())
        text = f"The object shows in {len(points)} of {len(frames)} frames, at {places}."
        return ToolResult(
            {"masks": masks, "image_indices": indices, "points": [points.get(index) for index in indices]},
            text=text + stored(self, variables),
            image=None if self.no_output_image else _contact_sheet(frames, masks, indices),
            variables=variables,
        )

    def _follow(self, frames: list[Image.Image], start: int, mask: Array) -> Iterator[tuple[int, Array]]:
        """Each frame's position and mask. Each direction is a stream of its own that begins at `start`."""
        net = self._video
        yield start, mask
        for order in (range(start, len(frames)), range(start, -1, -1)):
            if len(order) == 1:
                continue
            session = net.processor.init_video_session(inference_device=net.device, dtype=net.model.dtype)
            net.processor.add_inputs_to_inference_session(session, 0, 1, input_masks=np.array(mask))
            for position in order:
                pixels = net.processor(images=frames[position], return_tensors="pt")["pixel_values"][0]
                logits = net.forward({"inference_session": session, "frame": pixels}).pred_masks.float()
                if position != start:
                    full = net.processor.post_process_masks([logits], [mask.shape], self._threshold)
                    yield position, full[0][0, 0].cpu().numpy()


def _same_video(images: dict[int, Image.Image], index: int) -> dict[int, Image.Image]:
    """Of an episode's inputs, the frames of the video that `index` is in; all if it is not a frame."""
    if index not in images or frame_of(images[index]) is None:
        return images
    frames = {key: image for key, image in images.items() if frame_of(image)}
    firsts = [key for key, image in frames.items() if "video" in image.info]
    first = max((key for key in firsts if key <= index), default=0)
    after = min((key for key in firsts if key > index), default=max(frames) + 1)
    return {key: image for key, image in frames.items() if first <= key < after}


def _inner_point(mask: Array) -> list[float]:
    """The (x, y) deepest inside a mask, in fractions. Its centre may lie outside it."""
    ((rows, columns),) = ndimage.find_objects(mask.astype(np.uint8))
    inside = ndimage.distance_transform_edt(np.pad(mask[rows, columns], 1))
    row, column = np.unravel_index(inside.argmax(), inside.shape)
    return [
        float(columns.start + column - 0.5) / mask.shape[1],
        float(rows.start + row - 0.5) / mask.shape[0],
    ]


def _contact_sheet(frames: list[Image.Image], masks: Array, indices: list[int]) -> Image.Image:
    tiles = []
    for position in sample_rows(len(frames), _SHOWN):
        tile = draw_mask(frames[position], masks[position])
        tile.thumbnail((_TILE, _TILE))
        tiles.append(draw_boxes(tile, [((0, 0, 1, 1), str(indices[position]))]))
    (width, height), columns = tiles[0].size, min(_COLUMNS, len(tiles))
    sheet = Image.new("RGB", (columns * width, -(-len(tiles) // columns) * height))
    for number, tile in enumerate(tiles):
        sheet.paste(tile, (number % columns * width, number // columns * height))
    return sheet
