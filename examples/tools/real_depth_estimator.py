"""Depth from a robot's camera, through the functions of `depth_estimator`.

Needs the `sim` extra, and no model or GPU:  python examples/tools/real_depth_estimator.py
"""

from contextlib import closing

from toolshed import start_toolkit
from toolshed.sim import Simulator, serve

with closing(Simulator(0)) as simulator, serve(simulator) as url:  # or the URL of your own robot
    tools = {"real_depth_estimator": {"args": {"robot_api_url": url}}}
    with start_toolkit(tools, router_name="depth_camera_example", ray_address="local") as toolkit:
        print(toolkit.real_depth_estimator.estimate_depth_with_pointcloud(simulator.image()))
