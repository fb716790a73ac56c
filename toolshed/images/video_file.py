"""Reading a video file with PyAV, within limits: the times of all its frames, and the pixels of some."""

from __future__ import annotations

import bisect
import contextlib
import io
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from toolshed.errors import InputError, require
from toolshed.images.files import Source, check_size, decoding, source_name

MAX_VIDEO_BYTES = 2 * 2**30
MAX_VIDEO_FRAMES = 500_000
MAX_FRAME_PIXELS = 8192 * 4320
MAX_SECONDS = 120.0  # of work on one request
#: Larger frames are scaled down to this many pixels along their longer side.
MAX_SIDE = 1024

# FFmpeg knows more containers, but its playlists would open other files and addresses.
_CONTAINERS = "mov,matroska,avi,mpegts"
_SEEKS_EXACTLY = ("mov", "matroska")


@dataclass(frozen=True)
class Timeline:
    """A video's frames in the order in which they are shown."""

    times: tuple[float, ...]  # seconds from the first frame
    duration: float
    #: Each frame's time stamp, and those of the key frames. Both are empty if the file cannot be sought in.
    stamps: tuple[int, ...] = ()
    keys: tuple[int, ...] = ()


def read_timeline(source: Source) -> Timeline:
    """Find the frames from the file's packets, without decoding any."""
    name, deadline = source_name(source), time.monotonic() + MAX_SECONDS
    with _opened(source) as (container, stream):
        stamps, keys, end = [], [], 0.0
        for packet in container.demux():
            _check_time(name, deadline)
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != stream.index or not packet.size:
                continue
            if packet.is_corrupt or stamp is None:
                raise ValueError("a frame is incomplete")
            if packet.is_keyframe:
                keys.append(stamp)
            if not packet.is_discard:  # trimming on a phone leaves such frames in the file
                stamps.append(stamp)
            if len(stamps) > MAX_VIDEO_FRAMES:
                raise InputError(f"{name} has over {MAX_VIDEO_FRAMES:,} frames. Cut it into shorter videos.")
        if not stamps:
            raise InputError(f"{name} has no frames. Save or copy it again.")
        stamps.sort()
        times = tuple(float((stamp - stamps[0]) * stream.time_base) for stamp in stamps)
        last = times[-1] - times[-2] if len(times) > 1 else 0.0
        stated = (container.duration or 0) / 1e6
        if stated - end > max(0.5, 2 * last):
            raise ValueError(f"it ends after {end:.1f} of its {stated:.1f} s")
        if not container.format.name.startswith(_SEEKS_EXACTLY):
            return Timeline(times, times[-1] + last)
        return Timeline(times, times[-1] + last, tuple(stamps), tuple(sorted(keys)))


def decode_frames(source: Source, timeline: Timeline, numbers: Sequence[int]) -> list[Image.Image]:
    """The frames with these numbers, upright. Only one frame at a time is held at its full size."""
    name, deadline = source_name(source), time.monotonic() + MAX_SECONDS
    found: dict[int, Image.Image] = {}
    with _opened(source) as (container, stream):
        frames, reached = container.decode(stream), -1
        for number in sorted(set(numbers)):
            key = _key_frame_before(timeline, number)
            if key is not None and key > timeline.stamps[max(reached, 0)]:
                container.seek(key, stream=stream)
                frames = container.decode(stream)
            for frame in frames:
                _check_time(name, deadline)
                reached = bisect.bisect_left(timeline.stamps, frame.pts) if timeline.stamps else reached + 1
                if reached >= number:
                    break
            if reached != number or frame.is_corrupt:
                raise ValueError(f"its frame at {timeline.times[number]:.2f} s cannot be decoded")
            found[number] = _upright(frame, float(stream.sample_aspect_ratio or 1))
    return [found[number] for number in numbers]


def _key_frame_before(timeline: Timeline, number: int) -> int | None:
    count = bisect.bisect_right(timeline.keys, timeline.stamps[number]) if timeline.stamps else 0
    return timeline.keys[count - 1] if count else None


def _upright(frame: Any, pixel_aspect: float) -> Image.Image:
    """The frame as a player shows it: with square pixels, and turned or mirrored by its display matrix."""
    width, height = frame.width * pixel_aspect, frame.height
    scale = min(1.0, MAX_SIDE / max(width, height))
    size = {"width": max(1, round(width * scale)), "height": max(1, round(height * scale))}
    image: Image.Image = frame.to_image(**size, interpolation="AREA")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    # The pixel (x, y) is shown at (a·x + c·y, b·x + d·y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        image, a, d = image.transpose(Image.Transpose.TRANSPOSE), c, b
    image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if a < 0 else image
    return image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if d < 0 else image


@contextlib.contextmanager
def _opened(source: Source) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream. A failure of the decoder inside the block is an InputError."""
    av, name = require("av", "video"), source_name(source)
    if video_size(source) == 0:
        raise InputError(f"{name} is empty. Save or copy it again.")
    limit = {"max_pixels": str(MAX_FRAME_PIXELS)}
    with decoding(name), _file(source) as file:
        try:
            container = av.open(
                file,
                options=limit,
                container_options={"format_whitelist": _CONTAINERS},
                metadata_errors="replace",
            )
        except (av.FFmpegError, OSError):
            raise InputError(
                f"{name} is not a video, or is incomplete. Readable formats: MP4, MOV, MKV, WebM, AVI, MTS."
            ) from None
        with container:
            cover = av.stream.Disposition.attached_pic
            streams = [one for one in container.streams.video if not one.disposition & cover]
            if not streams or streams[0].codec_context is None:
                raise InputError(f"{name} has no video track that can be decoded. Save it as H.264 in MP4.")
            check_size(name, streams[0].width, streams[0].height, MAX_FRAME_PIXELS)
            streams[0].codec_context.options = limit
            yield container, streams[0]


def video_size(source: Source) -> int:
    """The file's length in bytes. Raises InputError if it is missing or over the limit."""
    if isinstance(source, bytes):
        size = len(source)
    elif (path := Path(source).expanduser()).is_file():
        size = path.stat().st_size
    else:
        raise InputError(f"{source} does not exist, or is not a regular file. Name a video file.")
    if size > MAX_VIDEO_BYTES:
        raise InputError(
            f"{source_name(source)} is over {MAX_VIDEO_BYTES >> 30} GB. Cut it or scale it down."
        )
    return size


def _file(source: Source) -> io.BufferedIOBase:
    """An open file, since FFmpeg would take a name with a colon for an address."""
    try:
        return io.BytesIO(source) if isinstance(source, bytes) else Path(source).expanduser().open("rb")
    except OSError as error:
        raise InputError(f"{source_name(source)} cannot be read: {error.strerror}.") from None


def _check_time(name: str, deadline: float) -> None:
    if time.monotonic() > deadline:
        raise InputError(f"{name} takes over {MAX_SECONDS:g} s to decode. Cut it or scale it down.")
