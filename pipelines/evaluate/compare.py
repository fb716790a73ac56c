"""`toolshed compare`: the differences between two runs on the questions that both answered."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping
from typing import Any

from toolshed.errors import InputError
from toolshed.records import RunFolder
from toolshed.records.report import Table
from toolshed.results.comparison import FLIP_TITLES, ComparedRun, compare_runs, differences_table
from toolshed.results.tally import Tally
from toolshed.scoring import VARIANTS

from ..runner.progress import printable
from .display import print_tables, terminal
from .run_scores import open_eval_run


def compare(a: RunFolder, b: RunFolder, variant: str = "corrected") -> dict[str, Any]:
    """B minus A for each line of the results table, and the questions that flipped."""
    first, second = (ComparedRun(str(run.path), Tally(run.records()), run.summary() or {}) for run in (a, b))
    found = compare_runs(first, second, variant)
    if not found.pairs:
        raise InputError(f"{a.path} and {b.path} answered no question in common. Run both on the same data.")
    questions = first.tally.questions()
    answers = _answers(a, set(found.flips)), _answers(b, {found.pairs[key] for key in found.flips})
    return {
        "a": str(a.path),
        "b": str(b.path),
        "variant": variant,
        "incomplete": found.incomplete,
        "notes": found.notes,
        "paired": len(found.pairs),
        "only_a": found.only_a,
        "only_b": found.only_b,
        "table": found.table,
        "flipped": [
            {"id": key, "change": change, "type": questions[key].type, "truth": answers[0][key][0]}
            | {"a": answers[0][key][1], "b": answers[1][found.pairs[key]][1]}
            for key, change in found.flips.items()
        ],
    }


def _answers(run: RunFolder, ids: set[str]) -> dict[str, tuple[str, str]]:
    """The truth and the first sample's answer of these questions."""
    found = {}
    for record in run.sorted_records():
        asked = record["input"]
        if record["status"] == "ok" and asked["question_id"] in ids and asked["question_id"] not in found:
            truth = "a mask" if asked["task"] == "point_in_mask" else str(asked["ground_truth"])
            found[asked["question_id"]] = truth[:500], record["output"]["answer"][:500]
    return found


def _print(result: Mapping[str, Any], flips_shown: int) -> None:
    console = terminal()
    console.print(printable(f"A: {result['a']}"), printable(f"B: {result['b']}"), sep="\n", soft_wrap=True)
    for path in result["incomplete"]:
        console.print(printable(f"INCOMPLETE: {path} leaves samples out."), style="bold red", soft_wrap=True)
    for note in result["notes"]:
        console.print(printable(note), style="yellow", soft_wrap=True)
    only = f"; {result['only_a']:,} only in A and {result['only_b']:,} only in B are left out"
    console.print(
        f"{result['paired']:,} questions in both{only if result['only_a'] + result['only_b'] else ''}."
    )
    shown = [differences_table(result["table"])]
    for change, title in FLIP_TITLES.items():
        flips = [one for one in result["flipped"] if one["change"] == change]
        rows = [[one["id"], *(_short(one[key]) for key in ("type", "truth", "a", "b"))] for one in flips]
        more = (
            f"and {len(rows) - flips_shown:,} more; see --flips or --json" if len(rows) > flips_shown else ""
        )
        if rows:
            header = ["Question", "Type", "Truth", "A", "B"]
            shown.append(Table(f"{title}: {len(rows):,}", header, rows[:flips_shown], more))
    print_tables(console, shown)
    if not result["flipped"]:
        console.print("No question flipped.")


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 24 else f"{text[:21]}..."


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed compare", description="Paired differences between two runs."
    )
    parser.add_argument("a", metavar="A", help="the baseline's run folder")
    parser.add_argument("b", metavar="B", help="the other run's folder")
    parser.add_argument("--variant", choices=VARIANTS, default="corrected", help="which scorers to go by")
    parser.add_argument("--flips", type=int, default=20, metavar="N", help="list N flips each way (20)")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    options = parser.parse_args(argv)
    result = compare(open_eval_run(options.a), open_eval_run(options.b), options.variant)
    if options.json:
        print(json.dumps(result, indent=2))
    else:
        _print(result, max(0, options.flips))
    return 1 if result["incomplete"] else 0
