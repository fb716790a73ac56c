"""`annotations.json` and `coco.json`, written an entry at a time and in the order of the files' names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from toolshed._util.files import replacing, to_json
from toolshed.records import FORMAT_VERSION, Record, RunFolder
from toolshed.tools._vision.replies import rounded


def write_annotations(run: RunFolder) -> None:
    failed = (
        {"file": record["id"], "status": record["status"], "error": record["error"]}
        for record in run.sorted_records()
        if record["status"] != "ok"
    )
    images = (_size(record) | record["output"] for record in _annotated(run))
    _write(run.path / "annotations.json", {"format_version": FORMAT_VERSION}, images=images, failed=failed)


def write_coco(run: RunFolder, labels: Iterable[str]) -> None:
    """Masks are compressed RLE. An annotation also has `score` and `box_3d`, which COCO readers ignore."""
    categories = {label: number for number, label in enumerate(sorted(labels), 1)}
    _write(
        run.path / "coco.json",
        {"info": {"description": "Model-labelled with Toolshed"}, "licenses": []},
        categories=({"id": number, "name": label} for label, number in categories.items()),
        images=(
            {"id": number, **_size(record, "file_name")} for number, record in enumerate(_annotated(run), 1)
        ),
        annotations=({"id": number} | one for number, one in enumerate(_coco_objects(run, categories), 1)),
    )


def _coco_objects(run: RunFolder, categories: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    for image_id, record in enumerate(_annotated(run), 1):
        size = (record["input"]["width"], record["input"]["height"])
        for found in record["output"]["objects"]:
            if found["box"] is not None:
                x0, y0, x1, y1 = np.multiply(found["box"], size * 2)
                yield {
                    "image_id": image_id,
                    "category_id": categories[found["label"]],
                    "bbox": rounded([x0, y0, x1 - x0, y1 - y0], 2),
                    "area": found["area"] or rounded((x1 - x0) * (y1 - y0), 2),
                    "iscrowd": 0,
                    "segmentation": found["mask"] or [rounded([x0, y0, x1, y0, x1, y1, x0, y1], 2)],
                    "score": found["score"],
                    "box_3d": found["box_3d"],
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
