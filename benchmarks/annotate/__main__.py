"""Time `toolshed annotate` against a plain script, and check that its memory is bounded.

Speed: both annotate the same 1600x1200 JPEG photos with the real DETR, SAM 2.1 tiny and ZoeDepth, each as a
new process, so start-up counts. Their annotations must agree. Memory: fake models with results of the real
sizes stand in for the networks, whose weights are the same whatever the photos.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from toolshed._util.host.allocator import KEEP_TENSORS, ONE_HEAP

from . import memory
from .photos import write_photos
from .turns import time_in_turns

TOOL_SET = "cpu_zoe"
LIMIT_BYTES = 10**9
NOISE = 1.05  # two runs' peaks differ by a few percent, with the photos that happen to be in flight
_REPEATS = 3  # with fake models, a single point cloud more or less at the peak is already 3%
_USUAL_PARTS = ("speed", "large", "many")
_PLACES = {True: "in one process", False: "in pools"}
_TOOLSHED = (sys.executable, "-m", "toolshed.launch")


def run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def distances(out: Path) -> list[tuple[str, str, float]]:
    images = json.loads((out / "annotations.json").read_text())["images"]
    return [
        (image["file"], found["label"], found["box_3d"]["distance"])
        for image in images
        for found in image["objects"]
        if found["box_3d"]
    ]


def speed(folder: Path, count: int) -> bool:
    photos = write_photos(folder / "speed", count, (1600, 1200))
    tools = yaml.safe_load(run(*_TOOLSHED, "annotate", f"tools={TOOL_SET}", "--cfg"))["tools"]
    arguments = folder / "tools.json"
    arguments.write_text(json.dumps({name: tool.get("args", {}) for name, tool in tools.items()}))
    allocator = [f"{name}={value}" for name, value in (KEEP_TENSORS | ONE_HEAP).items()]  # its quickest
    plain = ("env", *allocator, sys.executable, "-m", f"{__package__}.plain_script", str(arguments))
    print(f"{count} photos with tools={TOOL_SET}, on {len(os.sched_getaffinity(0))} cores", flush=True)
    # Unmeasured, so that neither side pays for downloads or for reading the weights from disk.
    run(*plain, str(photos / "0000.jpg"), str(folder / "warm"))
    annotate = *_TOOLSHED, "annotate", f"tools={TOOL_SET}", f"data.path={photos}"
    script = toolshed = 0.0
    for suffix in ("", "_again"):
        seconds = time_in_turns(
            (*plain, str(photos), str(folder / f"plain{suffix}")),
            (*annotate, f"out={folder / f'toolshed{suffix}'}"),
        )
        print(f"  plain script {seconds[0]:.1f} s, toolshed annotate {seconds[1]:.1f} s", flush=True)
        script, toolshed = script + seconds[0], toolshed + seconds[1]
    theirs, ours = distances(folder / "plain"), distances(folder / "toolshed")
    agree = len(ours) == len(theirs) > 0 and all(
        a[:2] == b[:2] and math.isclose(a[2], b[2], rel_tol=0.02) for a, b in zip(ours, theirs, strict=True)
    )
    print(f"  The annotations {'agree' if agree else 'DIFFER'}: {len(ours)} and {len(theirs)} objects in 3D.")
    return (
        verdict(f"{toolshed / script:.2f} × the script's time; the target is 1", toolshed <= script) and agree
    )


def large_photo(folder: Path, in_process: bool) -> bool:
    photos = write_photos(folder / "large", 1, (6000, 4000))
    print(f"One photo of 24 megapixels, with fake models {_PLACES[in_process]}", flush=True)
    found = [peaks(f"{objects} objects", photos, objects, in_process) for objects in (25, 100)]
    # In one process nothing is shared, so there the limit is on all of its memory.
    worst = max(each.total if in_process else each.shared for each in found)
    return verdict(f"{worst / 1e6:,.0f} MB; the target is under 1,000", worst < LIMIT_BYTES)


def many_photos(folder: Path, count: int, in_process: bool) -> bool:
    print(f"Photos of 800x600 with 2 objects each, with fake models {_PLACES[in_process]}", flush=True)
    medians = []
    for number in (count, 10 * count):
        photos = write_photos(folder / f"{number}", number, (800, 600))
        runs = [peaks(f"{number} photos", photos, 2, in_process).total for _ in range(_REPEATS)]
        medians.append(statistics.median_low(runs))
    return no_more_memory(*medians)


def many_photos_with_weights(folder: Path, count: int) -> bool:
    print(f"Photos of 1600x1200 with tools={TOOL_SET}", flush=True)
    totals = []
    for number in (count, 10 * count):
        photos = write_photos(folder / f"{number}", number, (1600, 1200))
        found, objects = memory.watch(photos, f"tools={TOOL_SET}")
        print(f"  {number} photos, {objects} objects in 3D: {found.total / 1e6:,.0f} MB in all", flush=True)
        totals.append(found.total)
    # This figure tells growth within a run from a difference between two runs.
    print(f"  The second run had reached {found.first_tenth / 1e6:,.0f} MB after {count} photos.")
    return no_more_memory(*totals)


def no_more_memory(few: int, many: int) -> bool:
    return verdict(f"{many / few:.3f} × the memory; the target is 1, with 5% for noise", many <= NOISE * few)


def peaks(name: str, photos: Path, objects: int, in_process: bool) -> memory.Peaks:
    found = memory.measure(photos, objects, in_process)
    print(
        f"  {name:<14}{found.shared / 1e6:>7,.0f} MB shared and spilled{found.total / 1e6:>8,.0f} MB in all"
    )
    return found


def verdict(words: str, is_met: bool) -> bool:
    print(f"  {words}: {'met' if is_met else 'MISSED'}.", flush=True)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.annotate", description=__doc__)
    parser.add_argument("--photos", type=int, default=20, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--only",
        choices=(*_USUAL_PARTS, "weights"),
        help="run one part; weights is many with the real models, and is so slow that it runs only if named",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "speed": lambda: [speed(Path(name), args.photos)],
            "large": lambda: [large_photo(Path(name, str(way)), way) for way in _PLACES],
            "many": lambda: [many_photos(Path(name, str(way)), args.photos, way) for way in _PLACES],
            "weights": lambda: [many_photos_with_weights(Path(name), args.photos)],
        }
        results = [met for key in ([args.only] if args.only else _USUAL_PARTS) for met in parts[key]()]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
