"""A running scene with its robot, safe to use from any thread."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from toolshed.errors import ConfigError
from toolshed.geometry import Camera
from toolshed.grasping.gripper import transform
from toolshed.sim.hand import Hand, Motion
from toolshed.sim.layout import Layout, random_layout
from toolshed.sim.scene import Scene, observe
from toolshed.sim.sensor import Sensor
from toolshed.sim.shapes import Array
from toolshed.sim.world import SIZE, World

T = TypeVar("T")


class Simulator:
    """The robot behind the HTTP API. Poses and points are in the camera frame.

    Args:
        scene: A seed, or a layout of your own.
        size: The pictures' width and height.
        depth_noise: The depth's standard deviation at 1 m, in metres. It grows with the distance squared.
    """

    def __init__(
        self, scene: int | Layout = 0, size: tuple[int, int] = SIZE, depth_noise: float = 0.0
    ) -> None:
        if not 0 <= depth_noise < 1:
            raise ConfigError(f"depth_noise is {depth_noise}; give metres from 0 to below 1, such as 0.003.")
        self._size, self._depth_noise = size, depth_noise
        self._thread = ThreadPoolExecutor(1, "simulator")  # OpenGL's context lives in one thread
        try:
            self._run(lambda: self._build(scene))
        except BaseException:
            self._thread.shutdown()
            raise

    def reset(self, scene: int | Layout) -> None:
        def swap() -> None:
            old = self._sensor
            self._build(scene)
            old.close()

        self._run(swap)

    def close(self) -> None:
        self._run(self._sensor.close)
        self._thread.shutdown()

    def image(self) -> Image.Image:
        return self._run(lambda: self._sensor.image())

    def depth(self) -> tuple[NDArray[np.float32], Camera]:
        def measure() -> tuple[NDArray[np.float32], Camera]:
            depth = self._sensor.depth()
            noise = self._depth_noise * depth**2 * self._rng.standard_normal(depth.shape)
            return (depth + noise).astype(np.float32), self._sensor.camera

        return self._run(measure)

    def grasp(self, pose: Array) -> Motion:
        return self._run(lambda: self._hand.grasp(self._world.layout.camera_to_world @ pose))

    def place(self, point: Array) -> Motion:
        return self._run(lambda: self._hand.place(transform(self._world.layout.camera_to_world, point)))

    def place_in_picture(self, x: float, y: float) -> Motion:
        def place() -> Motion:
            point = self._sensor.surface_at(x, y)
            return Motion(False, "Nothing shows at that point.") if point is None else self._hand.place(point)

        return self._run(place)

    def truth(self) -> Scene:
        """The scene as it is now, with exact labels. The HTTP API does not offer it."""
        return self._run(lambda: observe(self._world, self._sensor))

    def poses(self) -> list[Array]:
        """The objects' true poses in the table's frame."""
        return self._run(lambda: [self._world.pose(index) for index in range(len(self._world.bodies))])

    def held(self) -> int | None:
        """The index of the object that is in the gripper."""
        return self._run(lambda: self._hand.held)

    def time(self) -> float:
        """The simulated seconds since the scene was set up."""
        return self._run(lambda: float(self._world.data.time))

    def names(self) -> list[str]:
        """The objects' names, such as `red box`."""
        return self._run(lambda: [placed.name for placed in self._world.layout.objects])

    def supports(self) -> list[list[str]]:
        """For each object, what it rests on: `table`, `floor`, or the lower objects that it touches."""
        names, heights = self.names(), [pose[2, 3] for pose in self.poses()]
        bodies = self._world.bodies
        touching = self._run(lambda: [self._world.touching(body) for body in bodies])
        return [
            ["table" if height > 0 else "floor"]
            if 0 in touched  # body 0 is all that is fixed
            else [
                name
                for name, z, body in zip(names, heights, bodies, strict=True)
                if body in touched and z < height
            ]
            for height, touched in zip(heights, touching, strict=True)
        ]

    def _build(self, scene: int | Layout) -> None:
        self._world = World(scene if isinstance(scene, Layout) else random_layout(scene), self._size)
        self._sensor, self._hand = Sensor(self._world), Hand(self._world)
        self._rng = np.random.default_rng(0 if isinstance(scene, Layout) else scene)

    def _run(self, work: Callable[[], T]) -> T:
        return self._thread.submit(work).result()
