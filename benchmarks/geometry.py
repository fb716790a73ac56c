"""`compute_bbox` on a cloud of two million points, on one core.

The scene is a rough 1920x1080 view of a dome on a floor. A dome is a hard case, since nearly all of its
points lie on its hull. Each time covers the whole call, from the argument checks to the reply.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time

import numpy as np

from toolshed.geometry import Array, Camera, cloud_from_depth
from toolshed.sdk.invoke import invoke
from toolshed.tools.bounding_box import BoundingBoxTool

TARGET_MS = 100
ROUNDS = 15
CAMERA = Camera.centred(1400, 1920, 1080)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def scene(radius: float) -> tuple[Array, Array]:
    """The depth map and the dome's mask. The camera looks 45° down at the dome's centre, 1 m away."""
    rays = CAMERA.back_project(np.indices(CAMERA.size).T, 1.0)
    floor, squares = 1 / (rays[..., 1] + 1), (rays**2).sum(axis=-1)
    with np.errstate(invalid="ignore"):
        dome = (1 - np.sqrt(1 - squares * (1 - radius**2))) / squares
    mask = dome < floor
    noise = np.random.default_rng(0).normal(1, 0.001, mask.shape)
    return np.where(mask, dome, floor) * noise, mask


def main() -> int:
    if not os.environ.items() >= ONE_THREAD.items():  # NumPy reads these as it loads
        return subprocess.call([sys.executable, "-m", "benchmarks.geometry"], env=os.environ | ONE_THREAD)
    tool, worst = BoundingBoxTool(), 0.0
    print(f"{'Cloud':<18}{'In the mask':>12}{'Median ms':>11}")
    for radius, whole in ((0.1, False), (0.3, False), (0.3, True)):
        depth, mask = scene(radius)
        cloud = cloud_from_depth(depth, CAMERA)
        for name, points in (("with its camera", cloud), ("bare N×3", np.asarray(cloud))):
            arguments = {"point_cloud": points, "mask": mask | whole, "focal_length_px": CAMERA.fx}
            times = []
            for _ in range(ROUNDS):
                start = time.perf_counter()
                value = invoke(tool, "compute_bbox", arguments).value
                times.append(1000 * (time.perf_counter() - start))
            median = statistics.median(times)
            worst = max(worst, median)
            print(f"{name:<18}{value['mask_points']:>12,}{median:>11.0f}")
    print(f"The slowest took {worst:.0f} ms; the target is under {TARGET_MS}.")
    return int(worst >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
