"""A row's video: as frames for a question, and as verl's `videos` column for a trainer."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from toolshed._util.files import replacing
from toolshed.errors import InputError
from toolshed.images import Frame, load_video, video_text
from toolshed.images.video import DEFAULT_FRAMES, sampled_frames
from toolshed.values.trusted import hash_bytes

from ..cells import IMAGE_MARK, VIDEO_MARK
from ..pictures import Picture, find_file

MAX_VIDEOS = 4

Still = TypeVar("Still", Picture, Image.Image)

_MARKS = re.compile(f"({IMAGE_MARK}|{VIDEO_MARK})")


@dataclass(frozen=True)
class VideoFrame(Picture):
    """One sampled frame of the video `source`. All frames of a video share one decoding."""

    position: int = 0  # among the sampled frames
    max_frames: int = DEFAULT_FRAMES

    def load(self) -> Image.Image:
        return load_video(self.source, self.max_frames)[self.position]

    def fingerprint(self) -> str:
        return f"frame {self.position}" if self.position else super().fingerprint()

    def check_still(self) -> None:
        """A frame is one image."""

    def frames(self) -> list[Frame]:
        return sampled_frames(self.source, self.max_frames)


def find_video(cell: Any, roots: Sequence[Path], max_frames: int | None = None) -> list[VideoFrame]:
    """A video cell's frames, not yet decoded. `max_frames` wins over the cell's own `nframes`."""
    own: Mapping[str, Any] = cell if isinstance(cell, Mapping) else {}
    if isinstance(own.get("video", cell), list):
        raise InputError("the video is a list; give a video file, or its frames as the row's images")
    if unread := [key for key in ("video_start", "video_end", "fps") if own.get(key) is not None]:
        raise InputError(f"the video's {unread[0]} is not supported; cut the file, and choose with nframes")
    count = max_frames or own.get("nframes") or DEFAULT_FRAMES
    if not isinstance(count, int | float) or count % 1:
        raise InputError("the video's nframes must be a whole number")
    source = find_file(cell, roots, "video")
    positions = range(len(sampled_frames(source, int(count))))
    return [VideoFrame(source, position=position, max_frames=int(count)) for position in positions]


def place_videos(
    text: str, pictures: Sequence[Still], videos: Sequence[Sequence[VideoFrame]]
) -> tuple[str, tuple[Still | VideoFrame, ...]]:
    """The text with each video's frames in the place of its mark, and all pictures in reading order.

    Images and videos that have no marks come first, in that order.
    """
    if not videos:
        return text, tuple(pictures)
    if len(videos) > MAX_VIDEOS:
        raise InputError(f"the row is over the limit of {MAX_VIDEOS} videos")
    if (marks := text.count(VIDEO_MARK)) not in (0, len(videos)):
        raise InputError(f"the question has {marks} {VIDEO_MARK} marks, but the row has {len(videos)} videos")
    text = text if marks else f"{VIDEO_MARK}\n" * len(videos) + text
    if text.count(IMAGE_MARK) != len(pictures):
        text = IMAGE_MARK * len(pictures) + text.replace(IMAGE_MARK, "")
    stills, clips = iter(pictures), iter(videos)
    pieces: list[str] = []
    ordered: list[Still | VideoFrame] = []
    for piece in _MARKS.split(text):
        if piece == VIDEO_MARK:
            frames = next(clips)
            piece = video_text(frames[0].frames(), len(ordered))
            ordered += frames
        elif piece == IMAGE_MARK:
            ordered.append(next(stills))
        elif pieces and pieces[-1].endswith(f"s: {IMAGE_MARK}") and piece[:1] not in ("", "\n"):
            piece = f"\n{piece}"
        pieces.append(piece)
    return "".join(pieces), tuple(ordered)


def load_videos(
    text: str, cells: Sequence[Any], images: Sequence[Image.Image]
) -> tuple[str, list[Image.Image]]:
    """`place_videos` for a trainer's turn, whose images are decoded already. The frames are decoded too."""
    videos = [find_video(cell, [Path.cwd()]) for cell in cells]
    text, ordered = place_videos(text, images, videos)
    return text, [one.load() if isinstance(one, VideoFrame) else one for one in ordered]


def split_at_videos(text: str, pictures: Sequence[Picture]) -> list[str]:
    """The text before, between and after a question's videos, without their frames' lines."""
    pieces = [text]
    for index, picture in enumerate(pictures):
        if isinstance(picture, VideoFrame) and not picture.position:
            pieces[-1:] = pieces[-1].split(video_text(picture.frames(), index), 1)
    return pieces


def video_cells(pictures: Sequence[Picture], folder: Path) -> list[dict[str, Any]]:
    """The `videos` cell of a table for training. A video that has no file yet gets one in `folder`."""
    cells = []
    for first in (one for one in pictures if isinstance(one, VideoFrame) and not one.position):
        first.load()  # so that none fails during training
        if isinstance(path := first.source, bytes):
            data, path = path, folder / f"{hash_bytes(path)}.video"
            if not path.exists():
                folder.mkdir(exist_ok=True)
                with replacing(path) as file:
                    file.write(data)
        cells.append({"video": str(path.absolute()), "nframes": first.max_frames})
    return cells
