"""Segment from a point and from a box. The image is encoded only once.

Downloads SAM 2.1 tiny (160 MB) and runs on a CPU:  python examples/tools/sam2.py
"""

import skimage.data
from PIL import Image

from toolshed import start_toolkit

TOOLS = {"sam2": {"timeout": 600, "args": {"model_id": "facebook/sam2.1-hiera-tiny"}}}
photo = Image.fromarray(skimage.data.coffee())

with start_toolkit(TOOLS, router_name="sam2_example", ray_address="local") as toolkit:
    coffee = toolkit.sam2.segment_from_point(photo, x=0.48, y=0.36)
    cup = toolkit.sam2.segment_from_box(photo, [0.28, 0.04, 0.69, 0.76])
    print(coffee, cup, sep="\n")
    print(f"The coffee covers {coffee.value['mask'].mean():.0%}, the cup {cup.value['mask'].mean():.0%}.")
