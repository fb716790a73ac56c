"""Weights & Biases: the config, running and final metrics, and a table of samples."""

from __future__ import annotations

import json
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed.errors import require
from toolshed.records import Record
from toolshed.tracing.backend import NO_KEY, Backend, Undelivered, answer_of, base_url, numbers
from toolshed.tracing.steps import RolloutTotals, is_validation
from toolshed.values.trusted import hash_bytes

_COLUMNS = ("id", "status", "image", "last_tool_image", "input", "output", "reward", "calls", "seconds")
_IMAGE_SIDE = 512
_CELL = 2000
_STEP_OVER_S = 15.0  # a training step counts as over once no rollout has come for this long


class WandbBackend(Backend):
    @property
    def health_url(self) -> str:
        return f"{base_url()}/graphql"

    def outage(self) -> str:
        return "" if self.settings.offline else super().outage()

    def open(self) -> None:
        self._wandb = wandb = require("wandb", "tracing")
        settings = self.settings
        identity = [self.name, self.info.get("created_at"), self.info.get("settings")]
        try:
            self._run = wandb.init(
                id=hash_bytes(json.dumps(identity).encode())[:16],  # a resumed run stays one run
                resume=None if settings.offline else "allow",
                mode="offline" if settings.offline else "online",
                project=settings.project,
                entity=settings.entity,
                name=self.name,
                group=self.group,
                job_type=self.info.get("pipeline"),
                tags=settings.tags,
                config=self.config,
                dir=self.run.path / "tracing",
                settings=wandb.Settings(
                    console="off",
                    save_code=False,
                    disable_git=True,
                    x_disable_meta=True,  # the command line, host and user, which would be this process's
                    x_disable_stats=True,
                    x_save_requirements=False,
                ),
            )
        except wandb.errors.UsageError as error:
            raise Undelivered(NO_KEY if "API key" in str(error) else str(error)) from error
        self.url = self._run.url or str(self._run.settings.sync_dir)
        self._totals: Counter[str] = Counter()
        self._sums: dict[str, tuple[float, int]] = {}
        self._rows: list[Record] = []
        self._steps: dict[int, dict[str, RolloutTotals]] = defaultdict(lambda: defaultdict(RolloutTotals))
        self._unsent: set[int] = set()
        self._last_rollout_at = time.monotonic()
        if self.info.get("pipeline") == "rollouts":
            for split in ("rollouts", "validation"):
                self._run.define_metric(f"{split}/*", step_metric="training_step")

    def send(self, records: Sequence[Record]) -> None:
        for record in records:
            if "step" in record:
                self._add_rollout(record)
            self._count(record)
            if len(self._rows) < self.settings.table_rows and self.in_sample(record):
                self._rows.append(record)
        if not self._steps:
            means = {f"mean/{name}": total / count for name, (total, count) in self._sums.items()}
            self._log(numbers(self._totals, "total/") | means)

    def on_idle(self) -> None:
        """A trainer's workers are killed without notice, so its last step cannot wait for `close`."""
        if self._unsent and time.monotonic() - self._last_rollout_at > _STEP_OVER_S:
            self._log(self._take_step())

    def close(self, summary: Mapping[str, Any] | None) -> None:
        while self._unsent:
            self._run.log(self._take_step())
        tables = {"tables/samples": self._wandb.Table(list(_COLUMNS), list(map(self._row, self._rows)))}
        if summary and summary.get("table"):
            rows = [
                {k: v for k, v in row.items() if isinstance(v, str)} | numbers(row)
                for row in summary["table"]
            ]
            columns = list(dict.fromkeys(key for row in rows for key in row))
            data = [[row.get(key) for key in columns] for row in rows]
            tables["tables/results"] = self._wandb.Table(columns, data, allow_mixed_types=True)
        if tables := {name: table for name, table in tables.items() if table.data}:
            self._run.log(tables)
        rest = {key: value for key, value in (summary or {}).items() if key != "headline"}
        self._run.summary.update(numbers(rest, "summary/") | numbers((summary or {}).get("headline", {})))
        self._run.finish(exit_code=summary.get("exit_code", 0) if summary else 1)

    def _log(self, row: dict[str, float]) -> None:
        if (step := self._totals["samples"]) >= self._run.step:  # a resumed run has the earlier steps
            self._run.log(row, step=step, commit=True)

    def _add_rollout(self, record: Record) -> None:
        if self._unsent and min(self._unsent) < record["step"]:
            self._log(self._take_step())
        self._steps[record["step"]]["validation" if is_validation(record) else "rollouts"].add(record)
        self._unsent.add(record["step"])
        self._last_rollout_at = time.monotonic()

    def _take_step(self) -> dict[str, float]:
        self._unsent.remove(step := min(self._unsent))
        figures = {split: each.figures() for split, each in self._steps[step].items()}
        return {"training_step": step} | numbers(figures)

    def _count(self, record: Record) -> None:
        self._totals.update({"samples": 1, "failed": record["status"] != "ok", **record.get("usage", {})})
        seen = [numbers(record.get("scores", {})) | {"seconds": record["ended_at"] - record["started_at"]}]
        for call in record["calls"]:
            self._totals.update(["calls", f"calls_{call['outcome']}"])
            hit = call["source"] != "computed"
            seen.append({"call_queue_s": call["queue_s"], "call_run_s": call["run_s"], "cache_hit": hit})
        for values in seen:
            for name, value in values.items():
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = total + value, count + 1

    def _row(self, record: Record) -> list[Any]:
        returned = [position for call in record["calls"] for position in call["images"]]
        refs = record["images"]
        shown = [refs[0] if refs and 0 not in returned else None, refs[returned[-1]] if returned else None]
        previews = [ref and self.preview(ref, _IMAGE_SIDE) for ref in shown]
        return [
            _cell(record["id"]),
            record["status"],
            *(self._wandb.Image(image, file_type="jpg") if image else None for image in previews),
            _cell(record["input"]),
            _cell(record.get("error") or answer_of(record)),
            record.get("scores", {}).get("reward"),
            _cell("\n".join(f"{call['name']}: {call['outcome']}" for call in record["calls"])),
            record["ended_at"] - record["started_at"],
        ]


def _cell(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_CELL]
