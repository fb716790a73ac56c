"""`toolshed questions`: an annotation run as a table of questions for `eval` and `dirl`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import get_args

from toolshed._util.settings import parse_settings
from toolshed.datasets.tables import parquet_to_write
from toolshed.errors import ConfigError
from toolshed.records import RunFolder

from ..runner.progress import printable
from .asking import TYPES
from .generate import report_path, write_questions
from .settings import Caveat, QuestionSettings


def main(argv: list[str]) -> int:
    options = vars(_parser().parse_args(argv))
    run, force = RunFolder(options.pop("run")), options.pop("force", False)
    path = parquet_to_write(options.pop("file"), force)
    test_path = parquet_to_write(options.pop("test"), force) if "test" in options else None
    if test_path is None and (unused := options.keys() & {"test_share", "split_by"}):
        raise ConfigError(
            f"--{min(unused).replace('_', '-')} needs --test FILE.parquet, for the held-out part."
        )
    if test_path is not None and test_path.resolve() == path.resolve():
        raise ConfigError("--test needs a file of its own.")
    if report_path(path).exists() and not force:
        raise ConfigError(f"The report would replace {report_path(path)}. Give another name, or --force.")
    findings, stats = write_questions(
        run, path, parse_settings(QuestionSettings, options, "questions"), test_path
    )
    lines = []
    for table in findings.tables():
        width = max(len(str(row[0])) for row in table.rows)
        lines.append(f"{table.title}:")
        lines += [
            f"  {name:<{width}} {count:>6,}  {' '.join(map(str, rest))}" for name, count, *rest in table.rows
        ]
    if run.summary() is None:
        lines.append(f"Warning: {run.path} has not ended, so these are the images that it has so far.")
    lines += [f"Wrote {stat.label}: {stat.value}." for stat in stats]
    for line in (*lines, f"The answers are model-labelled. Check a sample in {report_path(path)}"):
        print(printable(line.rstrip()))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="toolshed questions",
        description="Write questions that an annotation run can answer, with their images inside.",
        epilog=f"Types: {', '.join(TYPES)}.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="the folder of a `toolshed annotate` run")
    add("file", type=Path, metavar="OUT.parquet")
    add("--types", nargs="+", metavar="TYPE", help="only these; by default all")
    add("--add-type", action="append", metavar="MODULE:FUNCTION", help="a question type of your own")
    add("--per-type", type=int, metavar="N", help="the most questions of one type about one image (2)")
    add("--min-score", type=float, metavar="X", help="a detection that scores less is doubtful (0.5)")
    add("--depth-error", type=float, metavar="X", help="over the distance (0.02 measured, 0.15 estimated)")
    add("--leave-out", nargs="+", action="extend", metavar="CAVEAT", help=", ".join(get_args(Caveat)))
    add("--test", type=Path, metavar="FILE.parquet", help="hold some images out, in this second table")
    add("--test-share", type=float, metavar="X", help="the share of the images to hold out (0.2)")
    add("--split-by", choices=("image", "folder"), help="folder keeps a recording's frames together (image)")
    add("--seed", type=int, help="of the wordings and of the split (0)")
    add("--force", action="store_true", help="replace the files if they exist")
    return parser
