"""Answer spatial questions about a simulated table.

Needs the `sim` extra, but no model and no GPU:  python examples/tools/vision_ops.py
"""

from toolshed import start_toolkit
from toolshed.geometry import cloud_from_depth
from toolshed.sim import make_scene

scene = make_scene(seed=0)
cloud, focal = cloud_from_depth(scene.depth, scene.camera), scene.camera.fx
first, second = scene.objects[:2]

with start_toolkit({"vision_ops": {}}, router_name="ops_example", ray_address="local") as toolkit:
    ops = toolkit.vision_ops
    print(ops.index_at(scene.depth, u=0.5, v=0.5))
    print(ops.mask_crop(scene.image, first.mask))
    print(ops.distance_between(cloud, first.mask, second.mask, focal))
    print(ops.find_support_plane(cloud))
    print(ops.find_free_space(cloud, scene.image, focal, radius=0.05))
    print(ops.box_fits(first.extent, [0.2, 0.2, 0.1]))
