"""Store a conversation's image as a variable, and look at it again.

Needs no model and no GPU:  python examples/tools/visual_io.py
"""

from PIL import Image

from toolshed import start_toolkit

picture = Image.radial_gradient("L").convert("RGB")

with (
    start_toolkit({"visual_io": {}}, router_name="io_example", ray_address="local") as toolkit,
    toolkit.episode(images=[picture]) as episode,
):
    print(episode.call("visual_io.store_image", {"image_index": 0, "name": "gradient"}))
    print(episode.call("visual_io.view_image", {"image": "$gradient"}))
