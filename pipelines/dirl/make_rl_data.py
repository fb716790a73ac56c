"""`toolshed make-rl-data`: a user's questions as the Parquet file that RL trainers read."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from toolshed._util.documents import parse_document
from toolshed.datasets import Dataset, Question
from toolshed.datasets.rl_table import write_rl_table
from toolshed.datasets.tables import parquet_to_write
from toolshed.errors import ConfigError, InputError
from toolshed.records import RunFolder
from toolshed.scoring import TASKS, ScoringSettings

from .pass_rate import ByPassRate

_SOMETIMES = (0.0001, 0.9999)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed make-rl-data",
        description="Write questions in verl's layout, with their images inside.",
    )
    add = parser.add_argument
    add("source", metavar="TABLE", help="a Parquet, JSONL, JSON or CSV file, or a folder of them")
    add("file", type=Path, metavar="FILE.parquet")
    add("--column", action="append", default=[], metavar="KEY=NAME", help="such as image=[left,right]")
    add("--task", help="one scorer for every row, or module:function; by default each row's is detected")
    add("--data", action="append", default=[], metavar="KEY=VALUE", help="any key of eval's `data`")
    add("--image-root", metavar="DIR", help="where relative image paths start")
    add("--limit", type=int, help="this many questions, taken evenly from each file and type")
    add("--seed", type=int, default=0, help="of that choice (0)")
    add("--system-prompt", metavar="TEXT", help="in place of each row's own, or of Toolshed's")
    add("--run", metavar="RUN", help="an evaluation of these questions, made with pipeline.repeats above 1")
    add(
        "--pass-rate",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="keep the questions with such a share of right answers in RUN; by default any but 0 and 1",
    )
    add("--force", action="store_true", help="replace the file if it exists")
    options = parser.parse_args(argv)
    if options.pass_rate and not options.run:
        raise ConfigError("--pass-rate needs --run RUN, the evaluation that gives each question's rate.")
    path = parquet_to_write(options.file, options.force)
    given = {key: getattr(options, key) for key in ("task", "image_root", "limit", "seed")}
    settings = {"path": options.source, **given, **_nested(options.data)}
    for key, name in _pairs("--column", options.column):
        names = [one.strip() for one in name[1:-1].split(",") if one.strip()]
        settings.setdefault("columns", {})[key] = names if name[:1] + name[-1:] == "[]" else name
    questions = Dataset(**settings)
    if any(path.exists() and path.samefile(source) for source in questions.files):
        raise ConfigError(f"{path} is one of the tables being read. Give another name.")
    print(questions.describe())
    chosen: Iterable[Question] = questions
    if options.run:
        chosen = ByPassRate(questions, RunFolder(options.run), *(options.pass_rate or _SOMETIMES))
        print(chosen.describe())
    print(f"Wrote {write_rl_table(chosen, path, options.system_prompt):,} questions to {path}.")
    # The file names each row's scorer, and the other scoring settings are the trainer's.
    needed = questions.settings.model_dump(include=set(ScoringSettings.model_fields), exclude_defaults=True)
    if needed.get("task") in TASKS:
        del needed["task"]
    if needed:
        print(f"For the same rewards, give tools.yaml's `toolshed:` section the same {', '.join(needed)}.")
    return 0


def _pairs(flag: str, given: list[str]) -> list[list[str]]:
    if malformed := [pair for pair in given if "=" not in pair]:
        raise ConfigError(f"{flag} {malformed[0]}: write a key, = and its value, as in question=Frage.")
    return [pair.split("=", 1) for pair in given]


def _nested(given: list[str]) -> dict[str, Any]:
    """`scorers.mine=rewards:mine` as a mapping. Values are YAML, as in `toolshed eval`'s overrides."""
    settings: dict[str, Any] = {}
    for key, value in _pairs("--data", given):
        *parents, last = key.removeprefix("data.").split(".")
        node = settings
        for parent in parents:
            if not isinstance(node := node.setdefault(parent, {}), dict):
                raise ConfigError(f"--data {key}: {parent} has a value already.")
        try:
            node[last] = parse_document(value, is_json=False)
        except InputError as error:
            raise ConfigError(f"--data {key}: {error}.") from None
    return settings
