"""A video as frames: ordinary images that carry their time, in Pillow's `info`.

The first sampled frame also carries the file, so that a tool on any machine can decode other frames.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash
from PIL import Image

from toolshed.errors import InputError
from toolshed.images.files import Source
from toolshed.images.video_file import Timeline, decode_frames, read_timeline, video_size

VIDEO_SUFFIXES = frozenset({".3gp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mts", ".webm"})
DEFAULT_FRAMES = 32
MAX_FRAMES = 256
#: A larger file does not travel with its frames, so tools have only the sampled ones.
MAX_CARRIED_BYTES = 128 * 2**20

_CACHE_BYTES = 2**30
_STILL_BRANDS = (b"avif", b"avis", b"mif1", b"msf1", b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_QUICKTIME_ATOMS = (b"moov", b"mdat", b"wide", b"free", b"skip")
_first_use = threading.Lock()

T = TypeVar("T")


class Frame(NamedTuple):
    """An image's place in its video."""

    time: float  # seconds from the first frame
    number: int  # among all the video's frames, from 0
    duration: float  # of the video


def is_video(source: Source) -> bool:
    """Whether a file starts as a video does. One that cannot be read goes by its name."""
    if isinstance(source, bytes):
        head = source[:400]
    else:
        try:
            video_size(source)
            with Path(source).expanduser().open("rb") as file:
                head = file.read(400)
        except (InputError, OSError):
            return Path(source).suffix.lower() in VIDEO_SUFFIXES
    if head[4:8] == b"ftyp":  # HEIC and AVIF photos share this container
        return head[8:12] not in _STILL_BRANDS
    is_transport_stream = head[0:377:188] == b"GGG" or head[4:389:192] == b"GGG"
    is_avi = head.startswith(b"RIFF") and head[8:12] == b"AVI "
    return head[4:8] in _QUICKTIME_ATOMS or head.startswith(b"\x1aE\xdf\xa3") or is_avi or is_transport_stream


def sampled_frames(source: Source, max_frames: int = DEFAULT_FRAMES) -> list[Frame]:
    """The frames that `load_video` gives, not yet decoded: evenly spaced, from the first to the last."""
    if not 1 <= max_frames <= MAX_FRAMES:
        raise InputError(f"A video gives 1 to {MAX_FRAMES} frames, not {max_frames}.")
    timeline = _timeline(source)
    total = len(timeline.times)
    numbers = np.linspace(0, total - 1, min(max_frames, total), dtype=int).tolist()
    return [Frame(timeline.times[number], number, timeline.duration) for number in numbers]


def load_video(source: Source, max_frames: int = DEFAULT_FRAMES) -> list[Image.Image]:
    """Up to `max_frames` upright RGB frames from a path or a file's bytes.

    Callers in one process share one decoding and its images, so copy a frame before you draw on it.

    Raises:
        InputError: The file is missing, damaged, no video, or past a limit.
    """
    return list(_sampled_images(source, max_frames))


def frames_at(source: Source, times: Sequence[float]) -> list[Image.Image]:
    """The frame nearest to each of these times, in seconds."""
    timeline = _timeline(source)
    for time in times:
        if not 0 <= time <= timeline.duration + 0.005:  # the duration is shown with two decimals
            raise InputError(f"The video has no frame at {time:g} s. Ask for 0 to {timeline.duration:.2f} s.")
    known = np.array(timeline.times)
    return _images(source, [int(np.abs(known - time).argmin()) for time in times])


def frame_of(image: Image.Image) -> Frame | None:
    """The image's place in its video, if it is a frame."""
    match image.info.get("frame"):
        case (float(time), int(number), float(duration)):
            return Frame(time, number, duration)
    return None


def video_of(image: Image.Image) -> bytes | None:
    """The file that a video's first frame carries."""
    file = image.info.get("video")
    return file.tobytes() if isinstance(file, np.ndarray) and file.size else None


def video_text(frames: Sequence[Image.Image | Frame], first_index: int | None = None) -> str:
    """What a model reads in a video's place: each frame's time, with an `<image>` mark for the frame.

    With `first_index`, the `image_index` of the first frame, each frame's index is stated too.
    """
    places = [frame if isinstance(frame, Frame) else frame_of(frame) for frame in frames]
    if not (known := [place for place in places if place is not None]) or len(known) < len(places):
        raise InputError("video_text takes the frames that load_video returns.")
    lines = [f"A video of {known[0].duration:.2f} s, as {len(known)} frames:"]
    for position, place in enumerate(known):
        label = "At" if first_index is None else f"Image {first_index + position}, at"
        lines.append(f"{label} {place.time:.2f} s: <image>")
    return "\n".join(lines)


def _identity(source: Source, *more: Hashable) -> Hashable:
    if isinstance(source, bytes):
        return xxhash.xxh3_128_digest(source), *more
    size, path = video_size(source), Path(source).expanduser().resolve()
    return path, size, path.stat().st_mtime_ns, *more


def _bytes_held(images: Sequence[Image.Image]) -> int:
    return sum(4 * image.width * image.height + len(image.info.get("video", ())) for image in images)


def _shared(limit: int, size_of: Callable[[Any], int]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """An LRU cache by the video's identity. Callers that ask for one video at once wait for the first."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @functools.cache
        def cached() -> Callable[..., T]:
            import cachetools  # tools' own environments import this module, and need not have it

            cache: cachetools.LRUCache[Hashable, T] = cachetools.LRUCache(limit, size_of)
            return cachetools.cached(cache, _identity, condition=threading.Condition())(function)

        def call(*args: Any) -> T:
            with _first_use:
                run = cached()
            return run(*args)

        return call

    return decorate


@_shared(2_000_000, lambda timeline: len(timeline.times))
def _timeline(source: Source) -> Timeline:
    return read_timeline(source)


@_shared(_CACHE_BYTES, _bytes_held)
def _sampled_images(source: Source, max_frames: int) -> tuple[Image.Image, ...]:
    images = _images(source, [frame.number for frame in sampled_frames(source, max_frames)])
    data = b""  # an empty file still marks the start of a video
    if video_size(source) <= MAX_CARRIED_BYTES:
        data = source if isinstance(source, bytes) else Path(source).expanduser().read_bytes()
    images[0].info["video"] = np.frombuffer(data, np.uint8)  # an array reaches workers without a copy
    return tuple(images)


def _images(source: Source, numbers: Sequence[int]) -> list[Image.Image]:
    timeline = _timeline(source)
    images = decode_frames(source, timeline, numbers)
    for image, number in zip(images, numbers, strict=True):
        image.info = {"frame": (timeline.times[number], number, timeline.duration)}
    return images
