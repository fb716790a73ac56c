"""Pick an object up and put it down elsewhere, with the calls that a model would make.

Needs the `sim` and `vision` extras, and no GPU:  python examples/tools/robot.py
"""

from contextlib import closing

from toolshed import start_toolkit
from toolshed.sim import Simulator, serve

with closing(Simulator(4)) as simulator, serve(simulator) as url:  # or the URL of your own robot
    tools = {
        "robot": {"timeout": 180, "args": {"robot_api_url": url}},
        "sam2": {"timeout": 600, "args": {"model_id": "facebook/sam2.1-hiera-tiny"}},
        "grasp_generator": {},
    }
    with (
        start_toolkit(tools, router_name="robot_example", ray_address="local") as toolkit,
        toolkit.episode() as episode,
    ):
        seen = {"point_cloud": "$point_cloud", "focal_length_px": "$focal_length_px", "image_index": 0}
        for name, arguments in [
            ("robot.capture_image", {}),
            ("robot.get_depth_with_pointcloud", {}),
            ("sam2.segment_from_point", {"image_index": 0, "x": 0.69, "y": 0.36}),  # the orange mug
            ("grasp_generator.compute_grasp", seen | {"mask": "$segmentation_mask"}),
            ("robot.execute_grasp", {"grasp_pose": "$grasp_pose"}),
            ("robot.place_object_at_2d_location", {"placement_point_2d": [0.25, 0.75]}),
        ]:
            print(f"{name}: {episode.call(name, arguments).text}")
