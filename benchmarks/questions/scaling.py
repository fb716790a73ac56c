"""The time and the peak memory of `toolshed questions`, on copies of an annotation run's images."""

from __future__ import annotations

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

from toolshed.records import RunFolder

# VmHWM, unlike ru_maxrss, does not start from the parent's size. The time leaves out the imports.
_MEASURED = """
import re, sys, time, pyarrow.parquet, shapely
from toolshed.pipelines.questions.command import main
started = time.process_time()
main(sys.argv[1:])
print(time.process_time() - started, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def repeated(run: RunFolder, images: int, folder: Path) -> RunFolder:
    """A run of that many images, which are this run's over and over under new names."""
    shutil.copytree(run.path, folder)
    with (folder / "records.jsonl").open("w") as file:
        for number, record in zip(range(images), itertools.cycle(run.records()), strict=False):
            print(json.dumps(record | {"id": f"{number}-{record['id']}"}), file=file)
    return RunFolder(folder)


def measure(run: RunFolder) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of one process."""
    command = [sys.executable, "-c", _MEASURED, str(run.path), str(run.path / "scaling.parquet"), "--force"]
    seconds, kilobytes = subprocess.run(command, check=True, capture_output=True).stdout.split()[-2:]
    return float(seconds), int(kilobytes) / 1024
