"""Join four views of a simulated table, and ask how the camera moved.

Needs the `views` and `sim` extras, and no model or GPU:  python examples/tools/views/scene.py
"""

from toolshed import start_toolkit
from toolshed.sim import make_views

views = make_views(seed=0, count=4)  # or your own photos, with a depth model as the tool's model_id

with start_toolkit({"scene": {"timeout": 600}}, router_name="scene_example", ray_address="local") as toolkit:
    joined = toolkit.scene.reconstruct(views.images)
    print(joined)
    print(toolkit.scene.camera_motion(joined.value, from_index=0, to_index=3))
    print(toolkit.scene.locate(joined.value, image_index=2, x=0.5, y=0.5))
