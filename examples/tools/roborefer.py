"""Point at an object that is described by where it is.

Needs a GPU with 20 GB, and `toolshed env create roborefer`:  python examples/tools/roborefer.py
"""

import skimage.data
from PIL import Image

from toolshed import load_tool_configs, start_toolkit

TOOLS = load_tool_configs("paper_pointing")
photo = Image.fromarray(skimage.data.stereo_motorcycle()[0])

with start_toolkit(TOOLS, router_name="roborefer_example", ray_address="local") as toolkit:
    print(toolkit.roborefer.detect_one(photo, "wheel that is nearest to the camera"))
