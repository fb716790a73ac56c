"""`annotations.json` and `coco.json`, written an entry at a time and in the order of the files' names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from toolshed._util.files import replacing, to_json
from toolshed.records import FORMAT_VERSION, Record, RunFolder
from toolshed.records.annotations import completed
from toolshed.tools._vision.replies import rounded

_IMAGE_EXTRAS = ("depth", "camera", "focal_source", "up", "up_source")
_OBJECT_EXTRAS = (
    "score",
    "box_3d",
    "height",
    "unseen_foot",
    "truncated",
    "depth_coverage",
    "size_caveats",
    "merged",
)


def write_annotations(run: RunFolder) -> None:
    failed = (
        {"file": record["id"], "status": record["status"], "error": record["error"]}
        for record in run.sorted_records()
        if record["status"] != "ok"
    )
    images = (_size(record) | completed(record["output"]) for record in _annotated(run))
    _write(run.path / "annotations.json", {"format_version": FORMAT_VERSION}, images=images, failed=failed)


def write_coco(run: RunFolder, labels: Iterable[str]) -> None:
    """Masks are compressed RLE. Our own keys come along, and COCO readers ignore them."""
    categories = {label: number for number, label in enumerate(sorted(labels), 1)}
    _write(
        run.path / "coco.json",
        {"info": {"description": "Model-labelled with Toolshed"}, "licenses": []},
        categories=({"id": number, "name": label} for label, number in categories.items()),
        images=({"id": number} | _coco_image(record) for number, record in enumerate(_annotated(run), 1)),
        annotations=({"id": number} | one for number, one in enumerate(_coco_objects(run, categories), 1)),
    )


def _coco_image(record: Record) -> dict[str, Any]:
    image = completed(record["output"])
    return _size(record, "file_name") | {key: image[key] for key in _IMAGE_EXTRAS}


def _coco_objects(run: RunFolder, categories: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    for image_id, record in enumerate(_annotated(run), 1):
        size = (record["input"]["width"], record["input"]["height"])
        for found in completed(record["output"])["objects"]:
            if found["box"] is not None:
                x0, y0, x1, y1 = np.multiply(found["box"], size * 2)
                yield {
                    "image_id": image_id,
                    "category_id": categories[found["label"]],
                    "bbox": rounded([x0, y0, x1 - x0, y1 - y0], 2),
                    "area": found["area"] or rounded((x1 - x0) * (y1 - y0), 2),
                    "iscrowd": 0,
                    "segmentation": found["mask"] or [rounded([x0, y0, x1, y0, x1, y1, x0, y1], 2)],
                    **{key: found[key] for key in _OBJECT_EXTRAS},
                }


def _annotated(run: RunFolder) -> Iterator[Record]:
    return (record for record in run.sorted_records() if record["status"] == "ok")


def _size(record: Record, name: str = "file") -> dict[str, Any]:
    return {name: record["id"], "width": record["input"]["width"], "height": record["input"]["height"]}


def _write(path: Path, head: Mapping[str, Any], **lists: Iterable[Any]) -> None:
    with replacing(path) as file:
        file.write(to_json(head).removesuffix(b"}"))
        for name, entries in lists.items():
            file.write(f',\n"{name}":['.encode())
            for number, entry in enumerate(entries):
                file.write((b",\n" if number else b"\n") + to_json(entry))
            file.write(b"\n]")
        file.write(b"}\n")
