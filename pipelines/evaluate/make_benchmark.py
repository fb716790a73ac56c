"""`toolshed make-benchmark`: write the generated benchmark, for training or to pass on."""

from __future__ import annotations

import argparse
from pathlib import Path

from toolshed.datasets.tables import parquet_to_write


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed make-benchmark",
        description="Write questions about simulated scenes, with exact truth.",
    )
    parser.add_argument("file", type=Path, metavar="FILE.parquet")
    parser.add_argument("--scenes", type=int, default=20, help="each gives about 7 questions (20)")
    parser.add_argument("--seed", type=int, default=0, help="two seeds share no scene (0)")
    parser.add_argument("--views", type=int, help="images of each scene, for questions that need several")
    parser.add_argument("--force", action="store_true", help="replace the file if it exists")
    options = parser.parse_args(argv)
    path = parquet_to_write(options.file, options.force)
    from toolshed.datasets.generated import write_benchmark  # loads the simulator

    count = write_benchmark(path, options.scenes, options.seed, options.views)
    print(f"Wrote {count:,} questions about {options.scenes:,} scenes to {path}.")
    return 0
