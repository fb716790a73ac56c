"""More frames of an episode's video than those that were sampled."""

from __future__ import annotations

from typing import Any

from PIL import Image

from toolshed.errors import BadCall, InputError, require
from toolshed.images import frame_of
from toolshed.images.video import MAX_CARRIED_BYTES, frames_at, video_of
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks

MAX_TIMES = 16


class VideoTool(BaseTool):
    """Look at any moment of a video."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.version = f"PyAV {require('av', 'video').__version__}"

    def get_name(self) -> str:
        return "video"

    @tool_method(pure=True, stores=(), requires_image_output=True)
    def get_frames(
        self, times: checks.Numbers, video: int | Image.Image = 0, _images: Any = None
    ) -> ToolResult:
        """Get the frames of a video at other times than those shown. Other tools take them as any image.

        Args:
            times: Up to 16 times, in seconds from the start.
            video: Which video, counted from 0, if there are several.
        """
        wanted = f"a list of 1 to {MAX_TIMES} times in seconds"
        seconds = checks.numbers("times", checks.array("times", times, wanted).ravel(), (-1,), wanted)
        if len(seconds) > MAX_TIMES:
            raise BadCall(f"times must be {wanted}; got {len(seconds):,}.")
        first = video if isinstance(video, Image.Image) else _first_frame(_images or (), video)
        if (file := video_of(first)) is None:
            text = (
                f"There are no other frames: the video is over {MAX_CARRIED_BYTES >> 20} MB, or not at hand."
            )
            return ToolResult(text=text, outcome="no_result")
        try:
            frames = frames_at(file, seconds.tolist())
        except InputError as error:
            raise BadCall(str(error)) from None
        found = [place.time for frame in frames if (place := frame_of(frame))]
        text = f"The frames at {', '.join(f'{time:.2f}' for time in found)} s."
        return ToolResult({"frames": frames, "times": found}, text=text, image=frames)


def _first_frame(images: Any, video: int) -> Image.Image:
    firsts: list[Image.Image] = [image for image in images if "video" in image.info]
    if not firsts:
        raise BadCall("There is no video among the images.")
    if not 0 <= video < len(firsts):
        raise BadCall(f"There is no video {video}. Valid videos: 0 to {len(firsts) - 1}.")
    return firsts[video]
