"""A summary as figures and tables, for the terminal, the report and the web app alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolshed.records.report import Stat, Table, Tone
from toolshed.tool_result import OUTCOMES

#: Key, label, tone when it is not 0, and whether it is shown when it is.
_HEALTH: list[tuple[str, str, Tone, bool]] = [
    ("faults", "Faults", "bad", True),
    ("errors", "Errors", "bad", False),
    ("not_run", "Not run", "bad", False),
    ("rerun", "Rerun after a fault", "", False),
    ("unreadable", "Unreadable answers", "warn", True),
    ("doubtful_units", "Answers in a doubtful unit", "warn", False),
    ("turn_limits", "Turn limits", "warn", True),
    ("cut_off", "Token or pixel limits", "warn", False),
    ("refusals", "Refusals", "warn", False),
    ("replayed_calls", "Replayed calls", "", False),
]
_MAX_FUNCTIONS = 30  # a model can invent any number of names
_MAX_METRICS = 40


def health(summary: Mapping[str, Any]) -> list[Stat]:
    counts = summary["health"]
    scored = f"{counts['scored']:,} of {counts['expected']:,}"
    return [Stat("Scored", scored, "good" if summary["complete"] else "bad")] + [
        Stat(label, f"{counts[key]:,}", tone if counts[key] else "")
        for key, label, tone, always in _HEALTH
        if always or counts.get(key)
    ]


def tables(summary: Mapping[str, Any]) -> list[Table]:
    """The tools' outcomes, the scores, and what several samples a question add."""
    found = []
    if tools := summary["tools"]:
        faulted = any("fault" in counts for counts in tools.values())
        outcomes = [outcome for outcome in OUTCOMES if faulted or outcome != "fault"]
        busiest = sorted(sorted(tools, key=lambda name: -sum(tools[name].values()))[:_MAX_FUNCTIONS])
        rows = [
            [name[:80], *(f"{tools[name].get(outcome, 0):,}" for outcome in outcomes)] for name in busiest
        ]
        found.append(Table("Tool outcomes", ["Function", *outcomes], rows))
    if summary["table"]:
        found.append(_scores(summary))
    if metrics := summary.get("metrics"):
        rows = [
            [one["name"][:80], f"{one['n']:,}", f"{one['value']:.4g}", _plain_interval(one)]
            for one in metrics[:_MAX_METRICS]
        ]
        more = f"{len(metrics) - len(rows):,} more are in summary.json." if len(metrics) > len(rows) else ""
        found.append(Table("The scorer's other metrics", ["", "n", "Mean", "95% interval"], rows, more))
    if repeats := summary["repeats"]:
        entries = {f"pass@{entry['k']}": entry for entry in repeats["pass_at"]}
        entries["Groups with equal rewards"] = repeats["equal_rewards"]
        rows = [
            [name, f"{one['n']:,}", f"{one['value']:.2f}", interval(one)] for name, one in entries.items()
        ]
        found.append(Table(f"{repeats['samples']} samples a question", ["", "n", "%", "95% interval"], rows))
    return found


def interval(entry: Mapping[str, Any], sign: str = "") -> str:
    digits = 2 if "NCE" in entry.get("name", "") else 1
    return f"{entry['low']:{sign}.{digits}f} to {entry['high']:{sign}.{digits}f}"


def _plain_interval(entry: Mapping[str, Any]) -> str:
    return "" if entry["low"] is None else f"{entry['low']:.4g} to {entry['high']:.4g}"


def _scores(summary: Mapping[str, Any]) -> Table:
    entries = summary["table"]
    columns = {
        "": [one["name"] for one in entries],
        "n": [f"{one['n']:,}" for one in entries],
        "Images": [f"{one['clusters']:,}" for one in entries],
        "Score": [f"{one['value']:.2f}" for one in entries],
        "95% interval": [interval(one) for one in entries],
        "As published": [f"{one['published']['value']:.2f}" if one["published"] else "" for one in entries],
        "Paper": ["" if one["paper"] is None else f"{one['paper']:.2f}" for one in entries],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    note = "Intervals are clustered by image."
    if "As published" in columns:
        note += " As published: the original scorer's figure, where it differs."
    title = "Scores" if summary["complete"] else "Scores (incomplete)"
    return Table(title, list(columns), list(zip(*columns.values(), strict=True)), note)
