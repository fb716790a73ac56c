"""The figures and tables at the top of a run's page. An evaluation's are those of the terminal."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, get_args

from toolshed.records import RunFolder, Status
from toolshed.records.report import Stat
from toolshed.results.summary import add_results
from toolshed.results.tables import health, interval, tables
from toolshed.web.runs.figures import groups
from toolshed.web.runs.index import RunIndex, Snapshot
from toolshed.web.runs.rows import Row


def results(run: RunFolder, index: RunIndex, found: Snapshot) -> dict[str, Any]:
    """`stats`, `tables` and `notes`. Figures over a part of the file would mislead, so they wait for all."""
    summary = run.summary() or {}
    if index.is_evaluation and "health" in summary:
        return _of_evaluation(summary)
    if found.read < 1:
        return {"stats": [], "tables": [], "notes": []}
    if index.is_evaluation:
        return _of_evaluation(index.remembered(lambda: _summary_so_far(run, index)))
    return {"stats": _of_other_run(found.rows), "tables": [], "notes": []}


def _summary_so_far(run: RunFolder, index: RunIndex) -> dict[str, Any]:
    """What `summary.json` would hold if the run ended now."""
    rows = index.snapshot().rows
    samples = dict.fromkeys(get_args(Status), 0) | Counter(row.status for row in rows) | {"total": len(rows)}
    tools: dict[str, dict[str, int]] = defaultdict(dict)
    for (name, outcome), count in index.calls.items():
        tools[name][outcome] = count
    summary = {"complete": samples["ok"] == len(rows), "stopped": None, "samples": samples, "tools": tools}
    add_results(run, summary, index.tally)
    return summary


def _of_evaluation(summary: Mapping[str, Any]) -> dict[str, Any]:
    scored, *problems = health(summary)
    stats = [scored]
    if failed := summary["health"]["expected"] - summary["health"]["scored"]:
        stats.append(Stat("Failed or not run", f"{failed:,}", "bad"))
    if summary["table"]:
        whole = summary["table"][-1]
        stats[:0] = [Stat("Score", f"{whole['value']:.2f}"), Stat("95% interval", interval(whole))]
    shown = sorted(tables(summary), key=lambda table: not table.title.startswith("Scores"))
    return {"stats": stats + problems, "tables": shown, "notes": summary.get("notes", [])}


def _of_other_run(rows: Sequence[Row]) -> list[Stat]:
    stats = [Stat("Records", f"{len(rows):,}")]
    if rewards := [row.reward for row in rows if row.reward is not None]:
        name = "Mean reward" if any(row.step is not None for row in rows) else "Mean score"
        stats.append(Stat(name, f"{fmean(rewards):.3f}"))
    rewarded = ([row.reward for row in group if row.reward is not None] for group in groups(rows).values())
    if equal := [min(group) == max(group) for group in rewarded if len(group) > 1]:
        stats += [Stat("Groups", f"{len(equal):,}"), Stat("With equal rewards", f"{fmean(equal):.0%}")]
    failed = sum(row.status != "ok" for row in rows)
    return [*stats, Stat("Failed", f"{failed:,}", "bad" if failed else "")]
