"""Follow the object in the middle of a video's first frame.

Downloads SAM 2.1 tiny (160 MB) and runs on a CPU:  python examples/tools/views/sam2_video.py VIDEO
"""

import sys

from toolshed import start_toolkit
from toolshed.images import load_video

TOOLS = {"sam2_video": {"timeout": 600, "args": {"model_id": "facebook/sam2.1-hiera-tiny"}}}
frames = load_video(sys.argv[1], max_frames=6)

with start_toolkit(TOOLS, router_name="sam2_video_example", ray_address="local") as toolkit:
    print(toolkit.sam2.track(image_index=0, x=0.5, y=0.5, images=frames))
