"""`toolshed compare`: the differences between two runs on the questions that both answered."""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from toolshed.errors import InputError
from toolshed.records import RunFolder
from toolshed.records.report import Table
from toolshed.scoring import VARIANTS, estimate_difference, estimate_mean

from ..runner.progress import printable
from .display import interval, print_tables, terminal
from .lines import ResultLine, lines_of
from .results import scaled
from .run_scores import QuestionScores, gather, open_eval_run, scoring_differences
from .scoring_warnings import is_outdated


def compare(a: RunFolder, b: RunFolder, variant: str = "corrected") -> dict[str, Any]:
    """B minus A for each line of the results table, and the questions that flipped."""
    first, second = gather(a.records()), gather(b.records())
    pairs = _pair(first, second)
    if not pairs:
        raise InputError(f"{a.path} and {b.path} answered no question in common. Run both on the same data.")
    flips = {}
    for key, other in pairs.items():
        before, after = (one.mean("passed", variant) > 0.5 for one in (first[key], second[other]))
        if before != after:
            flips[key] = "gained" if after else "lost"
    answers = _answers(a, set(flips)), _answers(b, {pairs[key] for key in flips})
    shared = {key: first[key] for key in pairs}
    matching = {key: second[other] for key, other in pairs.items()}
    notes = list(_notes(a, b))
    if count := sum(shared[key].task != matching[key].task for key in pairs):
        notes.append(f"Questions that had another scorer in B than in A: {count:,}.")
    return {
        "a": str(a.path),
        "b": str(b.path),
        "variant": variant,
        "incomplete": [str(run.path) for run in (a, b) if not (run.summary() or {}).get("complete")],
        "notes": notes,
        "paired": len(pairs),
        "only_a": len(first) - len(pairs),
        "only_b": len(second) - len(pairs),
        "table": [_entry(line, shared, matching, variant) for line in lines_of(shared)],
        "flipped": [
            {"id": key, "change": change, "type": first[key].type, "truth": answers[0][key][0]}
            | {"a": answers[0][key][1], "b": answers[1][pairs[key]][1]}
            for key, change in flips.items()
        ],
    }


def _notes(a: RunFolder, b: RunFolder) -> Iterator[str]:
    """Differences that may come from something other than the models."""
    first, second = (next(record for record in run.records() if record["status"] == "ok") for run in (a, b))
    if is_outdated(first) != is_outdated(second):
        older = a if is_outdated(first) else b
        yield f"An earlier version of Toolshed scored {older.path}. Run `toolshed score` on it first."
    elif changed := scoring_differences(
        first["input"].get("scoring", {}), second["input"].get("scoring", {})
    ):
        yield f"The two runs were not scored alike; these differ: {', '.join(changed)}."
    for run in (a, b):
        summary = run.summary() or {}
        yield from (f"{run.path}: {caveat}" for caveat in summary.get("caveats", ()))
        if count := summary.get("health", {}).get("doubtful_units"):
            yield f"Answers in a doubtful unit in {run.path}: {count:,}. See the notes in its report."


def _pair(first: Mapping[str, QuestionScores], second: Mapping[str, QuestionScores]) -> dict[str, str]:
    """By what is asked, so that a reordered table still pairs, and an edited question does not."""
    pairs: dict[str, str] = {}
    # The closest match goes first, since a table may ask one question twice.
    for same in (("id", "fingerprint"), ("fingerprint",), ("id", "content"), ("content",)):
        taken, waiting = set(pairs.values()), defaultdict(list)
        for key, one in reversed(list(second.items())):
            if key not in taken:
                waiting[_marks(key, one, same)].append(key)
        for key, one in first.items():
            if key not in pairs and (found := waiting.get(_marks(key, one, same))):
                pairs[key] = found.pop()
    return dict(sorted(pairs.items()))


def _marks(key: str, question: QuestionScores, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key if name == "id" else getattr(question, name) for name in names)


def _entry(
    line: ResultLine, a: Mapping[str, QuestionScores], b: Mapping[str, QuestionScores], variant: str
) -> dict[str, Any]:
    images = [a[key].image for key in line.ids]
    before, after = ([run[key].mean(line.metric, variant) for key in line.ids] for run in (a, b))
    differences = [second - first for first, second in zip(before, after, strict=True)]
    return {
        "name": line.name,
        "a": scaled(estimate_mean(before, images, line.weights), line.scale)["value"],
        "b": scaled(estimate_mean(after, images, line.weights), line.scale)["value"],
        **scaled(estimate_difference(differences, images, line.weights), line.scale),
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
    rows = [
        [one["name"], f"{one['n']:,}", f"{one['a']:.2f}", f"{one['b']:.2f}", f"{one['value']:+.2f}",
         interval(one, "+"), "*" if one["low"] > 0 or one["high"] < 0 else ""]
        for one in result["table"]
    ]  # fmt: skip
    note = "Paired by question and clustered by image. * The interval leaves out 0."
    shown = [Table("Differences", ["", "n", "A", "B", "B - A", "95% interval", ""], rows, note)]
    for change, title in (("gained", "Right in B only"), ("lost", "Right in A only")):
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
