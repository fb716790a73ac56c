"""Ask about a photo. SmolVLM answers questions but cannot point; for that use Molmo or Qwen-VL.

Downloads SmolVLM (500 MB) and runs on a CPU:  python examples/tools/vlm.py
"""

import skimage.data
from PIL import Image

from toolshed import start_toolkit

ARGS = {
    "model_name": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "max_new_tokens": 20,
    "processor_options": {"do_image_splitting": False},  # one tile in place of 13
}
TOOLS = {"vlm": {"timeout": 600, "args": ARGS}}

with start_toolkit(TOOLS, router_name="vlm_example", ray_address="local") as toolkit:
    print(toolkit.vlm.general_query(Image.fromarray(skimage.data.chelsea()), "What animal is this?"))
