"""How far ZoeDepth is from the true depth, and what that does to objects' sizes and distances.

The scenes are the demo's photo, whose depth was measured, and the simulator's seeds 0 to 5. Each object is
boxed three times with one mask: from the true depth and camera (the reference), from the estimated depth with
the true camera, and from the estimated depth with the assumed field of view. So the errors are those of the
depth and the focal length, not of the mask. The photo's mask is SAM 2.1's, and the simulator's are exact.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from toolshed import load_tool_configs
from toolshed.demo_photo import motorcycle
from toolshed.geometry import Array, Camera, cloud_from_depth, valid_depth
from toolshed.images import attach_camera
from toolshed.sim.scene import make_scene
from toolshed.tools.bounding_box import BoundingBoxTool
from toolshed.tools.depth_estimator import DepthEstimatorTool
from toolshed.tools.detector import DetectorTool
from toolshed.tools.sam2 import Sam2SegmentationTool

SEEDS = range(6)
LEAST_VISIBLE = 0.5  # of an object's silhouette
ARGS = {name: (config or {}).get("args", {}) for name, config in load_tool_configs("cpu_zoe").items()}


@dataclass(frozen=True)
class Sample:
    group: str
    image: Image.Image
    depth: Array
    camera: Camera
    masks: list[Array]


def samples() -> Iterator[Sample]:
    photo, millimetres, camera = motorcycle()
    box = DetectorTool(**ARGS["detector"]).detect_boxes(photo, "motorcycle").value[0]["box"]
    mask = Sam2SegmentationTool(**ARGS["sam2"]).segment_from_box(photo, box).value["mask"]
    yield Sample("demo photo", photo, millimetres / 1000, camera, [mask])
    for scene in map(make_scene, SEEDS):
        masks = [each.mask for each in scene.objects if each.visible >= LEAST_VISIBLE]
        yield Sample("simulator", scene.image, scene.depth, scene.camera, masks)


def lengths_and_distances(cloud: Array, masks: list[Array], focal: float) -> Array:
    """A row for each object: its box's longest side, and its centre's distance from the camera."""
    boxes = [BoundingBoxTool().compute_bbox(cloud, mask, focal).value for mask in masks]
    return np.array([(box["extent"][0], np.linalg.norm(box["centre"])) for box in boxes])


def measure(tool: DepthEstimatorTool, sample: Sample) -> dict[str, Any]:
    calibrated = tool.estimate_depth_with_pointcloud(attach_camera(sample.image, sample.camera)).value
    assumed = tool.estimate_depth_with_pointcloud(sample.image).value
    known = valid_depth(sample.depth)
    ratio = assumed["depth_map"][known] / sample.depth[known]
    clouds = {
        "reference": cloud_from_depth(sample.depth, sample.camera),
        "true": calibrated["point_cloud"],
        "assumed": assumed["point_cloud"],
    }
    return {
        "AbsRel": np.abs(ratio - 1).mean(),
        "delta1": ((ratio > 1 / 1.25) & (ratio < 1.25)).mean(),
        "median ratio": np.median(ratio),
        "focal": f"true {sample.camera.fx:.0f} px, assumed {assumed['focal_length_px']:.0f} px",
        **{
            name: lengths_and_distances(each, sample.masks, sample.camera.fx) for name, each in clouds.items()
        },
    }


def main() -> None:
    tool = DepthEstimatorTool(**ARGS["depth_estimator"], no_output_image=True)
    groups: dict[str, list[dict[str, Any]]] = {}
    for sample in samples():
        groups.setdefault(sample.group, []).append(measure(tool, sample))
    print(tool.version)
    for group, rows in groups.items():
        reference = np.concatenate([row["reference"] for row in rows])
        print(f"\n{group}: {len(rows)} image(s), {len(reference)} object(s); focal length {rows[0]['focal']}")
        for name in ("AbsRel", "delta1", "median ratio"):
            print(f"  {name}: {np.mean([row[name] for row in rows]):.3f}")
        print("  reference: median length {:.2f} m, distance {:.2f} m".format(*np.median(reference, axis=0)))
        for focal in ("true", "assumed"):
            found = np.concatenate([row[focal] for row in rows])
            for what, metres, error in zip(
                ("length", "distance"), found.T, (found / reference - 1).T, strict=True
            ):
                print(
                    f"  {focal} focal length, {what}: median {np.median(metres):.2f} m, "
                    f"error {np.median(error):+.0%} (from {error.min():+.0%} to {error.max():+.0%})"
                )


if __name__ == "__main__":
    main()
