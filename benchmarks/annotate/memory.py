"""The peak memory of `toolshed annotate` with all the processes that it starts. Linux only."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from .fake_models import fake_tools

_INTERVAL_S = 0.1


@dataclass
class Peaks:
    """In bytes."""

    shared: int = 0  # Ray's object store, Toolshed's segments, and what Ray has spilled to disk
    total: int = 0  # that, and every process's own memory
    first_tenth: int = 0  # `total`, while no more than a tenth of the photos were done


def measure(photos: Path, objects: int, in_process: bool) -> Peaks:
    """Annotate a folder with fake models that find `objects` in each photo."""
    with tempfile.TemporaryDirectory() as name:
        Path(name, "tools").mkdir()
        Path(name, "tools/fake.yaml").write_text(yaml.safe_dump(fake_tools(objects)))
        settings = f"pipeline.max_objects={objects}", f"pipeline.in_process={in_process}"
        peaks, measured = watch(photos, "-cd", name, "tools=fake", *settings)
    if measured != objects * len(os.listdir(photos)) or not (in_process or peaks.shared):
        raise RuntimeError(f"{measured} objects were measured, in {peaks.shared} bytes of shared memory.")
    return peaks


def watch(photos: Path, *arguments: str) -> tuple[Peaks, int]:
    """Run the command with these arguments. Gives its peaks, and how many objects it measured in 3D."""
    peaks = Peaks()
    with tempfile.TemporaryDirectory(prefix="tb", dir="/tmp") as name:  # Ray needs a short path
        folder = Path(name)
        command = [sys.executable, "-m", "toolshed.launch", "annotate", *arguments]
        command += [f"data.path={photos}", f"out={folder / 'out'}"]
        with (folder / "log").open("w") as log:
            run = subprocess.Popen(command, env=os.environ | {"TMPDIR": name}, stdout=log, stderr=log)
        root, records = psutil.Process(run.pid), folder / "out/records.jsonl"
        tenth, done = len(os.listdir(photos)) // 10, 0
        while run.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                pids = [process.pid for process in (root, *root.children(recursive=True))]
                shared = _shared_bytes(pids) + _spilled_bytes(folder)
                peaks.shared = max(peaks.shared, shared)
                peaks.total = max(peaks.total, shared + sum(map(_own_bytes, pids)))
            if done <= tenth:
                peaks.first_tenth = peaks.total
                done = records.read_bytes().count(b"\n") if records.exists() else 0
            time.sleep(_INTERVAL_S)
        if run.returncode:
            raise RuntimeError((folder / "log").read_text())
        return peaks, json.loads((folder / "out/summary.json").read_text())["headline"]["objects_3d"]


def _shared_bytes(pids: list[int]) -> int:
    """The filled pages of the files in memory that these processes have open, each file counted once."""
    sizes = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in list(os.scandir(f"/proc/{pid}/fd")):
                with contextlib.suppress(OSError):
                    target = os.readlink(descriptor)
                    if target.startswith(("/memfd:", "/dev/shm/")) or "/plasma" in target:
                        stat = os.stat(descriptor)
                        sizes[stat.st_dev, stat.st_ino] = 512 * stat.st_blocks
    return sum(sizes.values())


def _spilled_bytes(folder: Path) -> int:
    total = 0
    with contextlib.suppress(OSError):
        for path in folder.glob("ts-*/r/session_2*/ray_spilled_objects*/*"):
            total += path.stat().st_size
    return total


def _own_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return 1024 * int(found[1])
    return 0
