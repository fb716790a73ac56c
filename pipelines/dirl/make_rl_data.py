"""`toolshed make-rl-data`: a user's questions as the Parquet file that RL trainers read."""

from __future__ import annotations

import argparse
from pathlib import Path

from toolshed.datasets import Dataset
from toolshed.datasets.rl_table import write_rl_table
from toolshed.datasets.tables import parquet_to_write
from toolshed.errors import ConfigError


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed make-rl-data",
        description="Write questions in verl's layout, with their images inside.",
    )
    add = parser.add_argument
    add("source", metavar="TABLE", help="a Parquet, JSONL, JSON or CSV file, or a folder of them")
    add("file", type=Path, metavar="FILE.parquet")
    add("--column", action="append", default=[], metavar="KEY=NAME", help="such as question=Frage")
    add("--task", help="one scorer for every row; by default each row's is detected")
    add("--image-root", metavar="DIR", help="where relative image paths start")
    add("--limit", type=int, help="this many questions, taken evenly from each file and type")
    add("--seed", type=int, default=0, help="of that choice (0)")
    add("--system-prompt", metavar="TEXT", help="in place of each row's own, or of Toolshed's")
    add("--force", action="store_true", help="replace the file if it exists")
    options = parser.parse_args(argv)
    path = parquet_to_write(options.file, options.force)
    if malformed := [pair for pair in options.column if "=" not in pair]:
        raise ConfigError(f"--column {malformed[0]}: write KEY=NAME, such as question=Frage.")
    questions = Dataset(
        path=options.source,
        columns=dict(pair.split("=", 1) for pair in options.column),
        **{key: getattr(options, key) for key in ("task", "image_root", "limit", "seed")},
    )
    if any(path.exists() and path.samefile(source) for source in questions.files.values()):
        raise ConfigError(f"{path} is one of the tables being read. Give another name.")
    print(f"Wrote {write_rl_table(questions, path, options.system_prompt):,} questions to {path}.")
    return 0
