"""Sample a video's frames, and then ask for one between them.

Needs the `video` extra:  python examples/tools/views/video.py VIDEO
"""

import sys

from toolshed import Episode, start_toolkit
from toolshed.images import load_video, video_text

frames = load_video(sys.argv[1], max_frames=4)
print(video_text(frames, first_index=0))

with (
    start_toolkit({"video": {}}, router_name="video_example", ray_address="local") as toolkit,
    Episode(toolkit, frames) as episode,
):
    print(episode.call("video.get_frames", {"times": [0.5]}))
