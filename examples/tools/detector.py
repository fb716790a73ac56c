"""Find objects, as boxes and as points.

Downloads DETR (170 MB) and runs on a CPU:  python examples/tools/detector.py
"""

import skimage.data
from PIL import Image

from toolshed import start_toolkit

TOOLS = {"detector": {"timeout": 600, "args": {"model_id": "facebook/detr-resnet-50"}}}
photo = Image.fromarray(skimage.data.coffee())

with start_toolkit(TOOLS, router_name="detector_example", ray_address="local") as toolkit:
    print(toolkit.detector.detect_boxes(photo))
    print(toolkit.detector.detect_one(photo, "spoon"))  # answered from the same forward pass
