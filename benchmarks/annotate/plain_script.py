"""The baseline: one process that calls the tool classes in a loop and writes the same files.

    python -m benchmarks.annotate.plain_script TOOLS.json PHOTOS OUT

It starts no Ray, draws none of the tools' own pictures, and leaves PyTorch a thread for every core.
"""

from __future__ import annotations

import gc
import json
import sys
import time
from pathlib import Path
from typing import Any

from toolshed import get_tool_class
from toolshed.pipelines.annotate import exports, findings
from toolshed.pipelines.annotate.duplicates import merge_duplicates
from toolshed.pipelines.annotate.inputs import find_inputs
from toolshed.pipelines.annotate.objects import ImageAnnotations, View, add_box, add_mask, blank_annotation
from toolshed.pipelines.annotate.settings import DataSettings, PipelineSettings
from toolshed.pipelines.annotate.working_copy import WorkingCopy
from toolshed.records import RunFolder, RunWriter


def annotate(tools: dict[str, Any], copy: WorkingCopy) -> ImageAnnotations:
    objects = [blank_annotation(found) for found in tools["detector"].detect_boxes(copy.image).value]
    depth = tools["depth_estimator"].estimate_depth_with_pointcloud(copy.image).value
    cloud, focal = depth["point_cloud"], depth["focal_length_px"]
    view = View.from_value(tools["bounding_box"].describe_view(cloud, depth).value)
    for found in objects:
        mask = tools["sam2"].segment_from_box(copy.image, found["box"]).value["mask"]
        if mask.any():
            add_mask(found, mask)
            add_box(found, tools["bounding_box"].compute_bbox(cloud, mask, focal, _up=view.up).value)
    return ImageAnnotations(merge_duplicates(objects), view, left_out=0)


def main(tool_arguments: str, photos: str, out: str) -> None:
    gc.disable()  # as the command does while its tools load
    tools = {
        name: get_tool_class(name)(**arguments, no_output_image=True)
        for name, arguments in json.loads(Path(tool_arguments).read_text()).items()
    }
    gc.enable()
    run, data = RunFolder(out), DataSettings()
    with RunWriter(run, {}, {"pipeline": "annotate"}) as writer:
        for photo in find_inputs(Path(photos), data).photos.values():
            started_at, loaded = time.time(), photo.read()
            copy = WorkingCopy(loaded, PipelineSettings().working_pixels)
            given = {"width": loaded.image.width, "height": loaded.image.height, "digest": photo.digest()}
            record = {"id": photo.id, "status": "ok", "attempts": 1, "input": given, "calls": []}
            record["images"] = [run.blobs.put(loaded.image, photo.path.read_bytes())]
            record["output"] = copy.output(annotate(tools, copy), run.blobs.put_preview)
            writer.append(record | {"started_at": started_at, "ended_at": time.time()})
    summary: dict[str, Any] = {"headline": {"samples": len(writer.done), "failed": 0}}
    findings.count_objects(run, summary)
    findings.collect_warnings(run, summary)
    exports.write_coco(run, summary["labels"])
    exports.write_annotations(run)
    findings.write_page(run, summary, ())


if __name__ == "__main__":
    main(*sys.argv[1:])
