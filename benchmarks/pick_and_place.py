"""Pick and place, box sides and distances in seeded simulator scenes, and the time to plan a grasp.

The tools are the `sim` set, hosted on Ray, with real SAM 2.1 tiny; they reach the simulator over HTTP.
Every object that shows gets one random point, and the target is drawn evenly from those objects. After
that, only the judge reads the simulator's truth. There is one attempt. Seeds below 1000 are for tuning.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import itertools
import json
import math
import os
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy import ndimage

from toolshed import ToolkitClient, start_toolkit
from toolshed.geometry import Array, cloud_from_depth
from toolshed.grasping.gripper import transform
from toolshed.sdk.invoke import invoke
from toolshed.sim import Scene, Simulator, serve
from toolshed.sim.layout import random_layout
from toolshed.tools.grasp_generator import GraspGeneratorTool

SUCCESS, SIDE_ERROR, DISTANCE_ERROR, GRASP_SECONDS = 0.85, 0.10, 0.02, 1.0
PLACED_WITHIN, DISTURBED_FROM = 0.05, 0.02  # metres
CLOUD = {"point_cloud": "$point_cloud", "focal_length_px": "$focal_length_px"}

Row = dict[str, Any]


def starting_points(scene: Scene, rng: np.random.Generator) -> dict[int, tuple[float, float]]:
    """A random point on each object that shows, three pixels inside its outline where there is room."""
    points = {}
    for index, thing in enumerate(scene.objects):
        if thing.mask.any():
            inset = ndimage.distance_transform_edt(thing.mask)
            row, column = rng.choice(np.argwhere(inset >= min(3, inset.max())))
            points[index] = ((column + 0.5) / scene.camera.width, (row + 0.5) / scene.camera.height)
    return points


def run_scene(toolkit: ToolkitClient, simulator: Simulator, seed: int) -> Row:
    simulator.reset(seed)
    scene, before, rng = simulator.truth(), simulator.poses(), np.random.default_rng([seed, 1])
    points = starting_points(scene, rng)
    target = int(rng.choice(list(points)))
    row: Row = {"seed": seed, "target": scene.objects[target].kind, "convex": scene.objects[target].convex}
    row |= {"visible": scene.objects[target].visible, "sides": [], "gaps": [], "centres": []}
    with toolkit.episode() as episode:
        episode.call("robot.capture_image", {})
        episode.call("robot.get_depth_with_pointcloud", {})
        radii = {}
        for index, (x, y) in points.items():
            found = episode.call("sam2.segment_from_point", {"image_index": 0, "x": x, "y": y})
            episode.store(f"mask{index}", found.value["mask"])
            box = episode.call("bounding_box.compute_bbox", CLOUD | {"mask": f"$mask{index}"})
            sides = np.sort(box.value["extent"]) if box.outcome == "ok" else np.zeros(3)
            row["sides"] += np.abs(sides / np.sort(scene.objects[index].extent) - 1).tolist()
            radii[index] = math.hypot(*sides[1:]) / 2 + 0.01
        for a, b in itertools.combinations(points, 2):
            masks = {"mask_a": f"$mask{a}", "mask_b": f"$mask{b}"}
            apart = episode.call("vision_ops.distance_between", CLOUD | masks)
            measured = (
                apart.value if apart.outcome == "ok" else {"gap": math.inf, "centre_distance": math.inf}
            )
            true_distance = math.dist(scene.objects[a].centre, scene.objects[b].centre)
            row["gaps"].append(abs(measured["gap"] - scene.gaps[a, b]))
            row["centres"].append(abs(measured["centre_distance"] - true_distance))

        seen = CLOUD | {"image_index": 0}
        room = episode.call("vision_ops.find_free_space", seen | {"radius": radii[target]})
        if room.outcome != "ok":
            return row | {"result": "no free place found"}
        if episode.call("grasp_generator.compute_grasp", seen | {"mask": f"$mask{target}"}).outcome != "ok":
            return row | {"result": "no grasp found"}
        grasped = episode.call("robot.execute_grasp", {"grasp_pose": "$grasp_pose"})
        if simulator.held() != target:
            failure = grasped.text.partition(" Stored ")[0]
            return row | {"result": failure if simulator.held() is None else "wrong object lifted"}
        episode.call("robot.place_object_at_2d_location", {"placement_point_2d": "$free_point_2d"})
    goal = transform(scene.layout.camera_to_world, np.array(room.value["free_point_3d"]))
    return row | {"result": judge(before, simulator.poses(), target, goal, simulator.held())}


def judge(before: Sequence[Array], after: Sequence[Array], target: int, goal: Array, held: int | None) -> str:
    """`placed`, or what went wrong. Poses are in the table's frame."""
    centre = after[target][:3, 3]
    if held is not None or centre[2] < 0:
        return "not on the table"
    if math.dist(centre[:2], goal[:2]) > PLACED_WITHIN:
        return "put down too far from the goal"
    moved = [math.dist(old[:3, 3], new[:3, 3]) for old, new in zip(before, after, strict=True)]
    return "another object disturbed" if max(np.delete(moved, target)) > DISTURBED_FROM else "placed"


def run_scenes(seeds: Sequence[int], depth_noise: float) -> Iterator[Row]:
    tools = yaml.safe_load((files("toolshed.conf") / "tools" / "sim.yaml").read_text())
    del tools["defaults"]  # they add only the recipe for an environment, and this one has the packages
    with contextlib.closing(Simulator(depth_noise=depth_noise)) as simulator, serve(simulator) as url:
        tools["robot"]["args"]["robot_api_url"] = url
        with start_toolkit(tools, ray_address="local") as toolkit:
            for seed in seeds:
                yield run_scene(toolkit, simulator, seed) | {"depth_noise": depth_noise}


def accuracy(seeds: range, depth_noise: float, out: Path | None) -> bool:
    kept = map(json.loads, out.read_text().splitlines()) if out and out.exists() else ()
    done = {row["seed"]: row for row in kept if row["depth_noise"] == depth_noise}
    missing = [seed for seed in seeds if seed not in done]
    for row in run_scenes(missing, depth_noise) if missing else ():
        done[row["seed"]] = row
        print(
            f"{row['seed']:>6}  {row['target']:<15} {row['visible']:>4.0%} visible  {row['result']}",
            flush=True,
        )
        if out:
            with out.open("a") as file:
                print(json.dumps(row), file=file)

    rows = [done[seed] for seed in seeds]
    results = Counter(row["result"] for row in rows)
    print(f"\nSeeds {seeds[0]} to {seeds[-1]}, depth noise {depth_noise * 1000:g} mm at 1 m")
    for name, group in {
        f"all targets (target: {SUCCESS:.0%})": rows,
        "non-convex targets": [row for row in rows if not row["convex"]],
        "targets over 10% hidden": [row for row in rows if row["visible"] < 0.9],
    }.items():
        print(f"{name:<34}{sum(row['result'] == 'placed' for row in group):>4} of {len(group)} placed")
    for result, count in results.items():
        if result != "placed":
            print(f"  {count} x {result}")
    met = results["placed"] >= SUCCESS * len(rows)
    print(f"\n{'error':<22}{'count':>6}{'median':>9}{'90th':>9}{'target':>9}")
    for key, name, scale, limit in [
        ("sides", "box sides (%)", 100, SIDE_ERROR),
        ("gaps", "surface gaps (mm)", 1000, DISTANCE_ERROR),
        ("centres", "centre distances (mm)", 1000, DISTANCE_ERROR),
    ]:
        errors = [error for row in rows for error in row[key]]
        median, high = np.percentile(errors, [50, 90], method="higher")
        print(f"{name:<22}{len(errors):>6}{median * scale:>9.1f}{high * scale:>9.1f}{limit * scale:>9.0f}")
        met &= bool(median < limit)
    return met


def speed() -> bool:
    """Whole calls on 1920×1080 clouds, with checks and drawing, for each object of three scenes."""
    tool, met = GraspGeneratorTool(), True
    print(f"\n{'grasp on 2,073,600 points (s)':<34}{'calls':>6}{'median':>9}{'slowest':>9}{'target':>9}")
    for name, distance in [("the scene's camera", None), ("a camera at 0.35 m", 0.35)]:
        times = []
        for seed in range(3):
            layout = random_layout(seed)
            layout = dataclasses.replace(layout, distance=distance or layout.distance)
            with contextlib.closing(Simulator(layout, (1920, 1080))) as simulator:
                scene = simulator.truth()
            cloud = cloud_from_depth(scene.depth, scene.camera)
            shared = {"point_cloud": cloud, "image": scene.image, "focal_length_px": scene.camera.fx}
            for mask in (thing.mask for thing in scene.objects if thing.mask.sum() > 100):
                with _one_core():
                    started = time.perf_counter()
                    result = invoke(tool, "compute_grasp", shared | {"mask": mask})
                    times.append(time.perf_counter() - started)
                met &= not result.is_error and times[-1] < GRASP_SECONDS
        print(
            f"{name:<34}{len(times):>6}{statistics.median(times):>9.2f}{max(times):>9.2f}{GRASP_SECONDS:>9}"
        )
    return met


@contextlib.contextmanager
def _one_core() -> Iterator[None]:
    """Every thread of this process on one core, those of NumPy's BLAS among them."""
    cores = os.sched_getaffinity(0)

    def pin(to: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), to)

    pin({min(cores)})
    try:
        yield
    finally:
        pin(cores)


def _seeds(text: str) -> range:
    first, _, last = text.partition("-")
    if not (seeds := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return seeds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=_seeds, default="1000-1049", help="FIRST-LAST (default: 1000-1049)")
    parser.add_argument(
        "--out", type=Path, help="a JSONL file of scenes; those already in it are not run again"
    )
    parser.add_argument("--depth-noise", type=float, default=0.0, help="standard deviation at 1 m, in metres")
    parser.add_argument("--only", choices=("accuracy", "speed"))
    args = parser.parse_args()
    fast = args.only == "accuracy" or speed()
    accurate = args.only == "speed" or accuracy(args.seeds, args.depth_noise, args.out)
    return 0 if fast and accurate else 1


if __name__ == "__main__":
    sys.exit(main())
