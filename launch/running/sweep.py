"""The runs that one command asks for: their folders, their shards, and the table at the end."""

from __future__ import annotations

import copy
import csv
import hashlib
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolshed._util.files import replacing, write_json
from toolshed.errors import ConfigError, ToolshedError
from toolshed.records import merge_shards, redact_text, shard_path
from toolshed.records.first_release import as_first_release_saw
from toolshed.run_settings import deciding_settings

from ..config.settings import Settings, pipeline_class
from .table import render_table


@dataclass(frozen=True)
class RunPart:
    """What one process runs, as one task of a Slurm array: a run, or one shard or stage of it."""

    label: str  # the swept overrides
    settings: Settings
    stage: str = ""  # if it has one, it starts once the run's task before it has succeeded

    @property
    def out(self) -> Path:
        return Path(self.settings["out"])

    @property
    def folder(self) -> Path:
        return shard_path(self.out, **self.settings["shard"]) / self.stage

    @property
    def title(self) -> str:
        index, count = self.settings["shard"]["index"], self.settings["shard"]["count"]
        return f"{self.label} {f'shard {index}/{count}' if count > 1 else self.stage}".strip()


@dataclass(frozen=True)
class RunResult:
    exit_code: int
    headline: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    @classmethod
    def of(cls, summary: dict[str, Any]) -> RunResult:
        return cls(int(summary.get("exit_code", 0)), dict(summary.get("headline") or {}))

    @classmethod
    def failure(cls, error: Exception) -> RunResult:
        text = str(error) if isinstance(error, ToolshedError) else f"{type(error).__name__}: {error}"
        return cls(1, error=redact_text(text))


@dataclass(frozen=True)
class Sweep:
    """One or more runs, as tasks."""

    root: Path
    tasks: list[RunPart]
    multirun: bool


def plan_sweep(
    command: str, points: Sequence[Sequence[str]], composed: Sequence[Settings], multirun: bool
) -> Sweep:
    """`points` has each run's overrides, and `composed` the settings that they give."""
    common = [line for line in points[0] if all(line in point for point in points)]
    swept = [
        [line for line in point if line not in common and _key(line) != "shard.index"] for point in points
    ]
    multirun = multirun or len(points) > 1
    outs = [settings["out"] and Path(settings["out"]).expanduser().absolute() for settings in composed]
    if not any(swept):
        root = outs[0] or _run_folder(command, composed[0])
        outs = [root] * len(points)
    else:
        # Named after what stays the same, so that a sweep with one more value reuses the runs it has.
        fixed = sorted(redact_text(line) for line in common if not re.match(_PLACEMENT, _key(line)))
        root = _default_out(f"{command}-sweep", composed[0], [fixed, sorted(map(_key, swept[0]))])
        if len(set(outs)) == 1:
            root = outs[0] or root
            outs = [root / _folder_name(lines) for lines in swept]
    tasks = []
    for settings, lines, out in zip(composed, swept, outs, strict=True):
        tracing, shard = settings["tracing"], settings["shard"]
        if multirun and isinstance(tracing, dict) and tracing.get("group", "") is None:
            tracing["group"] = root.name
        for index in range(shard["count"]) if shard["index"] is None else [shard["index"]]:
            placed = copy.deepcopy(settings) | {"out": str(out), "shard": shard | {"index": index}}
            tasks.append(RunPart(redact_text(" ".join(lines)), placed))
    if len({task.folder for task in tasks}) < len(tasks):
        raise ConfigError(
            "Two runs of the sweep would share a folder. Give each value once, and one out=DIR."
        )
    return Sweep(root, tasks, multirun)


def conclude(sweep: Sweep, outcomes: Sequence[RunResult]) -> dict[Path, RunResult]:
    """Merge the shards of each run whose shards all ran here, and save a sweep's table."""
    runs: dict[Path, list[tuple[RunPart, RunResult]]] = {}
    for task, outcome in zip(sweep.tasks, outcomes, strict=True):
        runs.setdefault(task.out, []).append((task, outcome))
    results = {out: _merged(parts) for out, parts in runs.items()}
    if sweep.multirun:
        sweep.root.mkdir(parents=True, exist_ok=True)
        rows = _rows(sweep, results)
        write_json(sweep.root / "sweep.json", {"runs": rows})
        text = io.StringIO()
        csv.writer(text).writerows([map(_inert, row) for row in [rows[0], *(row.values() for row in rows)]])
        with replacing(sweep.root / "sweep.csv") as file:
            file.write(text.getvalue().encode(errors="backslashreplace"))
    return results


def describe(sweep: Sweep, results: dict[Path, RunResult]) -> str:
    """One table, with a line for each run, then the errors."""
    rows = _rows(sweep, results)
    shown = [{key: value for key, value in row.items() if key not in ("out", "error")} for row in rows]
    errors = [f"\n{row['run']}: {row['error']}" for row in rows if row["error"]]
    return "\n".join([render_table(shown), *errors, f"\nResults are in {sweep.root}"])


def exit_code(results: dict[Path, RunResult]) -> int:
    return next((outcome.exit_code for outcome in results.values() if outcome.exit_code), 0)


_PLACEMENT = (
    r"(?!cluster\.server)(cluster|hydra|tracing|shard|accept_changes)\b|tools\.\w+\.(?!args|import_path)"
)


def _key(line: str) -> str:
    return line.partition("=")[0].lstrip("+~")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _run_folder(command: str, settings: Settings) -> Path:
    """Named after what a resume compares. A folder that the first release named from fewer keys is kept."""
    deciding = deciding_settings(settings, pipeline_class(settings))
    folder, older = (
        _default_out(command, settings, each) for each in (deciding, as_first_release_saw(deciding))
    )
    return older if older.exists() and not folder.exists() else folder


def _default_out(command: str, settings: Settings, identity: Any) -> Path:
    data = settings["data"] or {}
    name = "" if "sweep" in command else Path(str(data.get("path") or data.get("name") or "")).stem
    words = [command, re.sub(r"[^\w.-]+", "_", name)[:40], _digest(identity)]
    return Path("outputs", "-".join(filter(None, words))).absolute()


def _folder_name(lines: Sequence[str]) -> str:
    """Readable, and free of `=` and `,` so that it can be given back as `out=`."""
    text = " ".join(line.lstrip("+") for line in lines)
    name = re.sub(r"[^\w.-]+", "_", redact_text(text).replace("=", "-"), flags=re.ASCII)
    lossless = len(name) <= 100 and re.fullmatch(r"([\w.]+=[\w.-]+ ?)+", redact_text(text), flags=re.ASCII)
    return name if lossless and len(text.split()) == len(lines) else f"{name[:100]}-{_digest(text)}"


def _merged(parts: list[tuple[RunPart, RunResult]]) -> RunResult:
    if parts[0][0].stage:  # the first to fail is why the others did not run
        return next((outcome for _, outcome in parts if outcome.exit_code), parts[-1][1])
    task, outcome = max(parts, key=lambda part: (part[1].error is not None, part[1].exit_code))
    count = task.settings["shard"]["count"]
    if count == 1 or len(parts) < count or outcome.error:
        return outcome
    try:
        return RunResult.of(merge_shards(task.out))
    except ToolshedError as error:
        return RunResult.failure(error)


def _rows(sweep: Sweep, results: dict[Path, RunResult]) -> list[dict[str, Any]]:
    labels = {task.out: task.label or task.out.name for task in sweep.tasks}
    keys = list(dict.fromkeys(key for outcome in results.values() for key in outcome.headline))
    return [
        {"run": labels[out], "status": "failed" if outcome.exit_code else "ok"}
        | {key: outcome.headline.get(key) for key in keys if key not in ("run", "status")}
        | {"out": str(out), "error": outcome.error}
        for out, outcome in results.items()
    ]


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
