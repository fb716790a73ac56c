"""Plan a grasp in a simulated scene, and save its picture as grasp.png.

Needs the `sim` extra, and no model or GPU:  python examples/tools/grasp_generator.py
"""

from toolshed import start_toolkit
from toolshed.geometry import cloud_from_depth
from toolshed.sim import make_scene

scene = make_scene(4, size=(1280, 800))
cloud = cloud_from_depth(scene.depth, scene.camera)
mug = next(thing for thing in scene.objects if thing.kind == "mug")  # its mask would come from sam2

with start_toolkit({"grasp_generator": {}}, router_name="grasp_example", ray_address="local") as toolkit:
    grasp = toolkit.grasp_generator.compute_grasp(cloud, mug.mask, scene.image, scene.camera.fx)
    print(grasp.text)
    grasp.image[0].save("grasp.png")

    # When there is no grasp, the reply says why the candidates fell.
    table = toolkit.grasp_generator.compute_grasp(cloud, scene.table_mask, scene.image, scene.camera.fx)
    print(table.outcome, table.text, sep="\n")
