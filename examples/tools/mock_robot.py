"""The fake robot for training: its sensors show the sample, and its motions succeed.

Needs no model and no GPU:  python examples/tools/mock_robot.py
"""

import numpy as np
from PIL import Image

from toolshed import start_toolkit

sample = {
    "mock_image": Image.new("RGB", (64, 48), "tan"),
    "mock_depth_map": np.full((48, 64), 0.6, np.float32),
    "mock_focal_length_px": 60.0,
}

with (
    start_toolkit({"mock_robot": {}}, router_name="mock_example", ray_address="local") as toolkit,
    toolkit.episode(context={"_mock_data": sample}) as episode,
):
    print(episode.call("robot.capture_image", {}))
    print(episode.call("robot.get_depth_with_pointcloud", {}))
    print(episode.call("robot.execute_grasp", {"grasp_pose": np.eye(4).tolist()}))
