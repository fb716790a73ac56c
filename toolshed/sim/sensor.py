"""The RGB-D camera. OpenGL ties it to the thread that made it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from toolshed.errors import StartError
from toolshed.geometry import Camera
from toolshed.grasping.gripper import transform
from toolshed.sim._mujoco import NO_RENDERER, mujoco
from toolshed.sim.mjcf import FIELD_OF_VIEW, HAND_GROUP, HIDDEN_GROUP, quaternion
from toolshed.sim.shapes import Array
from toolshed.sim.world import World

#: What `labels` gives where no object shows.
TABLE_LABEL, OTHER_LABEL = -1, -2


class Sensor:
    """Pictures of a world, as it is now."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.pose = world.layout.camera_to_world
        width, height = world.size
        focal = height / 2 / math.tan(math.radians(FIELD_OF_VIEW) / 2)
        self.camera = Camera(focal, focal, (width - 1) / 2, (height - 1) / 2, width, height)
        try:
            self._renderer = mujoco.Renderer(world.model, height, width, max_geom=500)
        except (ImportError, AttributeError, mujoco.FatalError) as error:
            raise StartError(NO_RENDERER.format(error)) from error

    def close(self) -> None:
        self._renderer.close()

    def move_to(self, pose: Array) -> None:
        """Put the camera at a camera-to-world pose."""
        model = self._world.model
        # MuJoCo's cameras have y up and look along -z.
        model.camera("camera").quat = quaternion(pose[:3, :3] * [1, -1, -1])
        model.camera("camera").pos = pose[:3, 3]
        self.pose = pose
        mujoco.mj_camlight(model, self._world.data)

    def image(self) -> Image.Image:
        self._renderer.disable_depth_rendering()
        self._renderer.disable_segmentation_rendering()
        return Image.fromarray(self._render(shadows=True))

    def depth(self) -> NDArray[np.float32]:
        """Metres along the camera's z axis."""
        self._renderer.enable_depth_rendering()
        return np.asarray(self._render())

    def labels(self) -> NDArray[np.int64]:
        """Each pixel's object index, `TABLE_LABEL` or `OTHER_LABEL`."""
        model = self._world.model
        by_geom = np.full(model.ngeom + 1, OTHER_LABEL)  # the last entry is for the sky, whose id is -1
        by_geom[model.geom("table").id] = TABLE_LABEL
        for index, body in enumerate(self._world.bodies):
            by_geom[np.flatnonzero(model.geom_bodyid == body)] = index
        self._renderer.enable_segmentation_rendering()
        return np.asarray(by_geom[self._render()[..., 0]])

    def silhouette(self, index: int) -> NDArray[np.bool_]:
        """The mask that an object would have if nothing stood before it."""
        model = self._world.model
        groups = model.geom_group.copy()
        model.geom_group[model.geom_bodyid != self._world.bodies[index]] = HIDDEN_GROUP
        try:
            return np.asarray(self.labels() == index)
        finally:
            model.geom_group[:] = groups

    def surface_at(self, x: float, y: float) -> Array | None:
        """The point, in the table's frame, that shows at a place in the picture. The hand is looked past."""
        camera, pose = self.camera, self.pose
        ray = camera.back_project(np.array([x, y]) * camera.size - 0.5, 1.0)
        solid = (np.arange(6) < HAND_GROUP).astype(np.uint8)
        eye, direction = pose[:3, 3].copy(), pose[:3, :3] @ ray
        depth = mujoco.mj_ray(self._world.model, self._world.data, eye, direction, solid, True, -1, None)
        return transform(pose, depth * ray) if depth > 0 else None

    def _render(self, shadows: bool = False) -> Any:
        self._renderer.update_scene(self._world.data, "camera")
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = shadows
        return self._renderer.render()
