"""`toolshed eval` on 2,000 and on 20,000 rows: its time, its peak memory, and how soon its report opens.

Every row has a 320x240 JPEG of its own, and each file is one Parquet row group, as pandas writes them. The
policy guesses and there are no tools, so all that is timed is reading, recording, scoring and reporting.

Then `data.limit=100` on tables of 200,000 rows, in CPU-seconds of the whole command. `--limit-only` runs just
that. The CSV has a column of types. The Parquet file has none, so each row's scorer must be detected, which
is slower. Their rows share 200 images.
"""

from __future__ import annotations

import csv
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

SIZES = (2_000, 20_000)
MAX_TIME_RATIO = 10.0
MAX_MEMORY_RATIO = 1.3
MAX_OPEN_S = 2.0
LARGE_ROWS, LIMIT, MAX_LIMIT_CPU_S = 200_000, 100, 15.0

_GRASP = [(0.5, 0.3), (0.4, 0.3), (0.6, 0.3), (0.4, 0.5), (0.6, 0.5)]
_QUESTIONS = [
    ("choice", "Which is closer? (A) the cup (B) the pen", "A"),
    ("yes_no", "Does the cup fit? Answer yes or no.", "No"),
    ("point_in_hull", "Point to free space.", "[(0.2, 0.2), (0.6, 0.2), (0.6, 0.6), (0.2, 0.6)]"),
    ("pose", "Give the 8 corners of the cup.", str([*_GRASP, (0.45, 0.6), (0.65, 0.6), (0.65, 0.4)])),
    ("grasp", "Grasp the cup.", str(_GRASP)),
]


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    cpu_seconds: float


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


def write_large_tables(folder: Path) -> list[Path]:
    import pyarrow.parquet

    write_table(folder / "small.parquet", 200)
    for number, data in enumerate(pyarrow.parquet.read_table(folder / "small.parquet")["image"].to_pylist()):
        (folder / f"{number}.jpg").write_bytes(data)
    columns: dict[str, list[str]] = {"question": [], "answer": [], "image": [], "type": []}
    for number in range(LARGE_ROWS):
        task, question, answer = _QUESTIONS[number % len(_QUESTIONS)]
        cells = (
            f"Scene {number}. {question}",
            answer.replace("0.6", f"0.6{number}"),
            f"{number % 200}.jpg",
            task,
        )
        for column, cell in zip(columns.values(), cells, strict=True):
            column.append(cell)
    with (folder / "large.csv").open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    pyarrow.parquet.write_table(pyarrow.table(columns).drop_columns("type"), folder / "large.parquet")
    return [folder / "large.csv", folder / "large.parquet"]


def evaluate(table: Path, out: Path, *overrides: str) -> Cost:
    command = [
        sys.executable,
        "-m",
        "toolshed.launch",
        "eval",
        "policy=guess",
        f"data.path={table}",
        f"out={out}",
        *overrides,
    ]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The run on {table.name} failed.")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def open_reports(reports: list[Path]) -> list[float]:
    """Seconds from asking for each page until its first card shows."""
    from tests.web.browser import launch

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


def misses_limit_target() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:
            tables = pool.submit(write_large_tables, Path(folder)).result()
        costs = [evaluate(table, Path(f"{table}-run"), f"data.limit={LIMIT}") for table in tables]
    for table, cost in zip(tables, costs, strict=True):
        print(
            f"{LIMIT} of {LARGE_ROWS:,} rows of {table.name}: {cost.cpu_seconds:.1f} CPU-seconds "
            f"(target: under {MAX_LIMIT_CPU_S:g}), peak {cost.peak_mb:.0f} MB."
        )
    return any(cost.cpu_seconds >= MAX_LIMIT_CPU_S for cost in costs)


def misses_scaling_targets() -> bool:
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
        for size, table, (seconds, peak, _), report, shown in zip(
            SIZES, tables, runs, reports, opening, strict=True
        ):
            read, written = (path.stat().st_size / 2**20 for path in (table, report))
            print(f"{size:>7,} {read:>9.0f} {seconds:>8.1f} {peak:>8.0f} {written:>10.1f} {shown:>11.2f}")
    time_ratio, memory_ratio, _ = (large / small for small, large in zip(*runs, strict=True))
    print(f"Time grew {time_ratio:.1f} times (target: at most {MAX_TIME_RATIO:g}).")
    print(f"Memory grew {memory_ratio:.2f} times (target: at most {MAX_MEMORY_RATIO:g}).")
    return time_ratio > MAX_TIME_RATIO or memory_ratio > MAX_MEMORY_RATIO or opening[-1] > MAX_OPEN_S


def main() -> int:
    missed = "--limit-only" not in sys.argv and misses_scaling_targets()
    return int(misses_limit_target() or missed)


if __name__ == "__main__":
    sys.exit(main())
