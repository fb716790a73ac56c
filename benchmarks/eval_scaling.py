"""`toolshed eval` on 2,000 and on 20,000 rows: its time, its peak memory, and how soon its report opens.

Every row has a 320x240 JPEG of its own, and each file is one Parquet row group, as pandas writes them. The
policy guesses and there are no tools, so all that is timed is reading, recording, scoring and reporting.
"""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.web.browser import launch

SIZES = (2_000, 20_000)
MAX_TIME_RATIO = 10.0
MAX_MEMORY_RATIO = 1.3
MAX_OPEN_S = 2.0

_GRASP = [(0.5, 0.3), (0.4, 0.3), (0.6, 0.3), (0.4, 0.5), (0.6, 0.5)]
_QUESTIONS = [
    ("choice", "Which is closer? (A) the cup (B) the pen", "A"),
    ("yes_no", "Does the cup fit? Answer yes or no.", "No"),
    ("point_in_hull", "Point to free space.", "[(0.2, 0.2), (0.6, 0.2), (0.6, 0.6), (0.2, 0.6)]"),
    ("pose", "Give the 8 corners of the cup.", str([*_GRASP, (0.45, 0.6), (0.65, 0.6), (0.65, 0.4)])),
    ("grasp", "Grasp the cup.", str(_GRASP)),
]


def write_table(path: Path, size: int) -> None:
    import numpy as np
    import pyarrow.parquet
    from PIL import Image

    rng, rows = np.random.default_rng(0), []
    for number in range(size):
        file = io.BytesIO()
        blocks = Image.fromarray(rng.integers(0, 256, (12, 16, 3), dtype=np.uint8))
        blocks.resize((320, 240), Image.Resampling.NEAREST).save(file, "JPEG")
        task, question, answer = _QUESTIONS[number % len(_QUESTIONS)]
        rows.append({"task": task, "question": question, "answer": answer, "image": file.getvalue()})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def evaluate(table: Path, out: Path) -> tuple[float, float]:
    """Seconds, and peak resident megabytes."""
    command = [
        sys.executable,
        "-m",
        "toolshed.launch",
        "eval",
        "policy=guess",
        f"data.path={table}",
        f"out={out}",
    ]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The run on {table.name} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def open_reports(reports: list[Path]) -> list[float]:
    """Seconds from asking for each page until its first card shows."""
    times = []
    with launch() as browser:
        for report in reports:
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(report.as_uri())
            page.locator(".card").first.wait_for()
            times.append(time.perf_counter() - started)
            page.close()
    return times


def main() -> int:
    if not shutil.which("chromium"):
        sys.exit("This benchmark needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        tables = [Path(folder, f"{size}.parquet") for size in SIZES]
        # A child starts with its parent's peak memory, so the tables are built elsewhere.
        with ProcessPoolExecutor(1) as pool:
            list(pool.map(write_table, tables, SIZES))
        runs = [evaluate(table, table.with_suffix("")) for table in tables]
        reports = [table.with_suffix("") / "report.html" for table in tables]
        opening = open_reports(reports)
        print(
            f"{'rows':>7} {'table MB':>9} {'seconds':>8} {'peak MB':>8} {'report MB':>10} {'opens in s':>11}"
        )
        for size, table, (seconds, peak), report, shown in zip(
            SIZES, tables, runs, reports, opening, strict=True
        ):
            read, written = (path.stat().st_size / 2**20 for path in (table, report))
            print(f"{size:>7,} {read:>9.0f} {seconds:>8.1f} {peak:>8.0f} {written:>10.1f} {shown:>11.2f}")
    time_ratio, memory_ratio = (large / small for small, large in zip(*runs, strict=True))
    print(f"Time grew {time_ratio:.1f} times (target: at most {MAX_TIME_RATIO:g}).")
    print(f"Memory grew {memory_ratio:.2f} times (target: at most {MAX_MEMORY_RATIO:g}).")
    return int(time_ratio > MAX_TIME_RATIO or memory_ratio > MAX_MEMORY_RATIO or opening[-1] > MAX_OPEN_S)


if __name__ == "__main__":
    sys.exit(main())
