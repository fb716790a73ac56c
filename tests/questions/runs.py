"""Annotation runs of boxes on a floor, written directly, so that every label is known."""

import itertools
from dataclasses import asdict

import numpy as np
from PIL import Image

from toolshed._util.files import write_json
from toolshed.datasets import Dataset
from toolshed.geometry import EDGES, Camera
from toolshed.geometry.boxes import CORNER_SIGNS
from toolshed.images import attach_depth
from toolshed.launch.cli import main
from toolshed.pipelines.annotate import rle
from toolshed.records import RunFolder, RunWriter

CAMERA = Camera(120, 120, 80, 40, 160, 120)
FLOOR = 1.0  # below the camera, which is level


def thing(label, x, z, size=(0.3, 0.3, 0.3), **changes):
    """A box of this width, height and depth, standing on the floor."""
    centre = np.array([x, FLOOR - size[1] / 2, z])
    corners = centre + CORNER_SIGNS * size / 2
    flat = CAMERA.project_normalized(corners)
    box = {"centre": centre, "distance": np.linalg.norm(centre), "extent": sorted(size, reverse=True)}
    box |= {"corners": corners, "corners_2d": flat, "edges": EDGES, "degenerate": False}
    found = {"label": label, "score": 0.9, "box": [*flat.min(axis=0), *flat.max(axis=0)], "box_3d": box}
    return found | {"height": size[1], "truncated": False, "depth_coverage": 1.0, "merged": []} | changes


def room():
    """The cup is the nearest and smallest, and the fridge the farthest and tallest."""
    return [
        thing("cup", -0.9, 2.2, (0.15, 0.2, 0.15)),
        thing("stool", 0.0, 3.0, (0.4, 0.5, 0.4)),
        thing("fridge", 1.7, 4.0, (0.6, 1.6, 0.6)),
    ]


def record(name, objects, shade=0, **changes):
    rows = np.arange(CAMERA.height)[:, None] - CAMERA.cy
    depth = np.where(rows > 15, FLOOR * CAMERA.fy / np.maximum(rows, 1), 8.0) * np.ones(CAMERA.width)
    owner = np.full(depth.shape, -1)
    for index in sorted(range(len(objects)), key=lambda at: -objects[at]["box_3d"]["centre"][2]):
        left, top, right, bottom = np.rint(np.multiply(objects[index]["box"], CAMERA.size * 2)).astype(int)
        owner[top:bottom, left:right] = index
        depth[owner == index] = objects[index]["box_3d"]["corners"][:, 2].min()
    masked = [
        found | {"mask": rle.encode(owner == index), "area": int((owner == index).sum())}
        for index, found in enumerate(objects)
    ]
    output = {"only_2d": False, "depth": "measured", "camera": asdict(CAMERA), "focal_source": "calibration"}
    output |= {"up": [0, -1, 0], "up_source": "level_surface", "objects": masked} | changes
    image = Image.new("RGB", CAMERA.size, (shade % 256, shade // 256, 0))
    image = attach_depth(image, depth, CAMERA) if output["depth"] == "measured" else image
    return {"id": name, "status": "ok", "input": {}, "output": output, "images": [image], "calls": []}


def write_run(folder, records):
    run = RunFolder(folder)
    with RunWriter(run, {}, {"pipeline": "annotate"}) as writer:
        for each in records:
            writer.append(each)
    write_json(run.path / "summary.json", {})
    return run


_numbers = itertools.count()


def ask(folder, records, *options):
    """The questions about these records, as evaluation reads them; none if the command refuses."""
    run = write_run(folder / f"run{next(_numbers)}", records)
    table = run.path / "questions.parquet"
    return [] if main(["questions", str(run.path), str(table), *options]) else list(Dataset(path=table))
