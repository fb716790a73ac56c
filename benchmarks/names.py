"""What a new name costs an open-vocabulary detector, as a share of the first name on the same image.

Each of five photos is asked for six names, one call each. A time covers the whole call in one process, from
the argument checks to the drawn reply. The model is warmed up on another image first.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time

import skimage.data
from PIL import Image

from toolshed.sdk.invoke import invoke
from toolshed.tools.detector import DetectorTool

TARGET = 0.2
NAMES = ("person", "cat", "cup", "motorcycle", "cardboard box", "the red box on the shelf")


def seconds(tool: DetectorTool, image: Image.Image, name: str) -> float:
    start = time.perf_counter()
    result = invoke(tool, "detect_all", {"image": image, "obj_name": name})
    if result.is_error:
        raise RuntimeError(result.text)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="google/owlvit-base-patch32", help="a hub id or a folder")
    tool, data = DetectorTool(parser.parse_args().model), skimage.data
    seconds(tool, Image.new("RGB", (640, 480)), "wall")
    first, later = [], []
    for pixels in (
        data.stereo_motorcycle()[0],
        data.astronaut(),
        data.chelsea(),
        data.coffee(),
        data.rocket(),
    ):
        times = [seconds(tool, Image.fromarray(pixels), name) for name in NAMES]
        first.append(times[0])
        later += times[1:]
    ratio = statistics.median(later) / statistics.median(first)
    print(f"{tool.version}, medians")
    print(f"First name: {1000 * statistics.median(first):.0f} ms")
    print(f"New name: {1000 * statistics.median(later):.0f} ms")
    print(f"A new name costs {ratio:.3f} of the first; the target is {TARGET} or less.")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
