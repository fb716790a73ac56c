"""How far is it? Find an object, cut it out, and read the depth under its mask.

Downloads small models and runs on a CPU:

    python examples/how_far.py                  # a sample photo with measured depth
    python examples/how_far.py room.jpg chair   # your own, with estimated depth
"""

import argparse
import sys

import numpy as np

from toolshed import load_tool_configs, start_toolkit
from toolshed.demo_photo import motorcycle
from toolshed.images import attach_depth, load_image

parser = argparse.ArgumentParser(description="Say how far away an object in a photo is.")
parser.add_argument("photo", nargs="?", help="default: a sample photo")
parser.add_argument("name", nargs="?", default="motorcycle", help="what to look for")
args = parser.parse_args()

if args.photo:
    image, tools = load_image(args.photo), load_tool_configs("cpu")
else:
    sample, depth_mm, camera = motorcycle()
    image, tools = attach_depth(sample, depth_mm / 1000, camera), load_tool_configs("demo")
del tools["bounding_box"]

with start_toolkit(tools, "how_far_example") as toolkit:
    found = toolkit.detector.detect_boxes(image, args.name)
    if found.outcome != "ok":
        sys.exit(found.text)
    mask = toolkit.sam2.segment_from_box(image, found.value[0]["box"]).value["mask"]
    depth = toolkit.depth_estimator.estimate_depth(image).value["depth_map"]
    print(f"The {args.name} is {np.median(depth[mask & (depth > 0)]):.1f} m away.")  # 0 is a hole
