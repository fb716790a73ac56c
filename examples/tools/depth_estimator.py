"""Turn an RGB-D photo into a point cloud. Remove `model_id: None` to estimate the depth of plain photos.

Needs no model and no GPU:  python examples/tools/depth_estimator.py
"""

import skimage.data
from PIL import Image

from toolshed import start_toolkit
from toolshed.geometry import Camera
from toolshed.images import attach_depth

TOOLS = {"depth_estimator": {"args": {"model_id": None}}}

# A photo of the Middlebury 2014 stereo data sets, with the calibration that scikit-image documents.
# For your own files: attach_depth(load_image("a.png"), load_depth("a.depth.png", "mm"), camera)
left, _, disparity = skimage.data.stereo_motorcycle()
camera = Camera(fx=994.978, fy=994.978, cx=311.193, cy=254.877, width=741, height=500)
photo = attach_depth(Image.fromarray(left), camera.fx * 0.193001 / (disparity + 31.086), camera)

with start_toolkit(TOOLS, router_name="depth_example", ray_address="local") as toolkit:
    result = toolkit.depth_estimator.estimate_depth_with_pointcloud(photo)
    print(result)
    print(result.value["point_cloud"].camera)
