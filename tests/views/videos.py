"""Small videos whose frames show their own number."""

from fractions import Fraction

import av
import numpy as np


def numbered(number, size=(96, 64)):
    """Eight black or white bars spell the number, under a blue strip that is red at the left."""
    width, height = size
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[:] = np.array([255 * (number >> (8 * x // width) & 1) for x in range(width)])[None, :, None]
    pixels[: height // 4] = (0, 0, 255)
    pixels[: height // 4, : width // 4] = (255, 0, 0)
    return pixels


def number_of(image):
    row = np.asarray(image.convert("L"))[3 * image.height // 4]
    return sum(int(row[(2 * bit + 1) * image.width // 16] > 128) << bit for bit in range(8))


def write_video(path, frames=50, codec="libx264", stamps=None, rotation=None, options=None, aspect=None):
    """`frames` is a count or RGB arrays. `stamps` are in tenths of a second, by default 0, 1, 2..."""
    frames = [numbered(n) for n in range(frames)] if isinstance(frames, int) else frames
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=10)
        stream.height, stream.width = frames[0].shape[:2]
        stream.gop_size = 12
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if codec == "libx265":
            stream.options = {"x265-params": "log-level=none:pools=none"}
        if rotation is not None:
            stream.set_display_rotation(*rotation)
        if aspect is not None:
            stream.codec_context.sample_aspect_ratio = aspect
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = number if stamps is None else stamps[number], Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
