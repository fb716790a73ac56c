"""Measure a simulated object, and compare with its true size.

Needs the `sim` extra, but no model and no GPU:  python examples/tools/bounding_box.py
"""

from toolshed import start_toolkit
from toolshed.geometry import cloud_from_depth
from toolshed.sim import make_scene

scene = make_scene(seed=0)
cloud, target = cloud_from_depth(scene.depth, scene.camera), scene.objects[0]

with start_toolkit({"bounding_box": {}}, router_name="box_example", ray_address="local") as toolkit:
    print(toolkit.bounding_box.compute_bbox(cloud, target.mask, scene.camera.fx))
    print(f"The {target.name} truly measures {target.extent.round(3)} m.")
