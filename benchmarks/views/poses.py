"""How far the poses of `scene.reconstruct` are from the truth, on a real stereo pair and in the simulator.

Run it as `python -m benchmarks.views.poses`. The matcher was developed on seeds below 100.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from toolshed.geometry.poses import angle_between
from toolshed.tools.scene import SceneTool
from toolshed.web.demo_views import stereo_pair

FIRST_SEED = 7000
# From the calibration that `skimage.data.stereo_motorcycle` documents.
BASELINE_M = 0.193001


@dataclass
class Errors:
    """One entry for each camera but the first of each joined scene; `up_degrees` has one for each scene."""

    centimetres: list[float] = field(default_factory=list)
    degrees: list[float] = field(default_factory=list)
    up_degrees: list[float] = field(default_factory=list)
    refused: int = 0


def stereo_error(tool: SceneTool, images: list[Image.Image]) -> tuple[float, float]:
    """The second camera's error in centimetres and degrees."""
    pose = tool.reconstruct(images).value["poses"][1]
    return 100 * float(np.linalg.norm(pose[:3, 3] - [BASELINE_M, 0, 0])), angle_between(np.eye(4), pose)


def simulator_errors(tool: SceneTool, seeds: Iterable[int], cloth: bool = True) -> Errors:
    from toolshed.sim import make_views

    errors = Errors()
    for seed in seeds:
        views = make_views(seed, 4 + seed % 5, cloth=cloth)
        result = tool.reconstruct(views.images)
        if result.outcome != "ok":
            errors.refused += 1
            continue
        for found, true in zip(result.value["poses"][1:], views.poses[1:], strict=True):
            errors.centimetres.append(100 * float(np.linalg.norm(found[:3, 3] - true[:3, 3])))
            errors.degrees.append(angle_between(found, true))
        errors.up_degrees.append(float(np.degrees(np.arccos(min(1.0, result.value["up"] @ views.up)))))
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--bare", action="store_true", help="a table of bare wood, without its cloth")
    options = parser.parse_args()
    tool = SceneTool(no_output_image=True)
    left, right = stereo_pair()
    print("Stereo pair: {:.2f} cm and {:.3f}° off.".format(*stereo_error(tool, [left, right])))
    right.info = {}
    print(
        "Without the right camera's calibration: {:.2f} cm and {:.3f}°.".format(
            *stereo_error(tool, [left, right])
        )
    )
    seeds = range(options.first_seed, options.first_seed + options.scenes)
    errors = simulator_errors(tool, seeds, not options.bare)
    print(f"Simulator: joined {len(seeds) - errors.refused} of {len(seeds)} scenes of 4 to 8 views.")
    for name, values in {
        "cm": errors.centimetres,
        "degrees": errors.degrees,
        "up": errors.up_degrees,
    }.items():
        if values:
            print(f"  {name}: median {np.median(values):.3f}, worst {max(values):.3f}, of {len(values)}")


if __name__ == "__main__":
    main()
