"""Point at an object that is described by where it is.

Needs a GPU with 20 GB, and `toolshed env create roborefer`:  python examples/tools/roborefer.py
"""

from importlib.resources import files

import skimage.data
import yaml
from PIL import Image

from toolshed import start_toolkit

TOOLS = yaml.safe_load((files("toolshed.conf") / "tools" / "paper_pointing.yaml").read_text())
photo = Image.fromarray(skimage.data.stereo_motorcycle()[0])

with start_toolkit(TOOLS, router_name="roborefer_example", ray_address="local") as toolkit:
    print(toolkit.roborefer.detect_one(photo, "wheel that is nearest to the camera"))
