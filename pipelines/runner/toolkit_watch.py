"""What happened to the tools during a run, as far as no record shows it."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from toolshed.errors import ToolshedError
from toolshed.records import RunFolder
from toolshed.records.writer import amend_run

if TYPE_CHECKING:
    from toolshed import ToolkitClient

_KEY = "tool_health"  # in run.json


class ToolkitWatch:
    """Make it before the run folder is opened for writing, since that rewrites `run.json`."""

    def __init__(self, toolkit: ToolkitClient | None, run: RunFolder) -> None:
        self._toolkit, self._run = toolkit, run
        self._saved: dict[str, Any] = run.info().get(_KEY, {}) if run.exists() else {}
        self._versions, self._status = toolkit.versions() if toolkit else {}, self._read_status()

    def save(self) -> None:
        """Add this part of the run to what earlier parts found."""
        peaks, suspects = (dict(self._saved.get(key, {})) for key in ("peak_gpu_memory_gb", "suspect_errors"))
        for tool, status in self._read_status().items():
            if peak := status.get("peak_gpu_memory_gb"):
                peaks[tool] = max(peak, peaks.get(tool, 0))
            now, before = (each.get("suspect_errors", 0) for each in (status, self._status.get(tool, {})))
            if added := now - before if now >= before else now:  # a restarted pool counts from 0
                suspects[tool] = suspects.get(tool, 0) + added
        versions = self._toolkit.versions() if self._toolkit else {}
        updated = {
            tool for tool in {*versions, *self._versions} if versions.get(tool) != self._versions.get(tool)
        }
        found: dict[str, Any] = {"peak_gpu_memory_gb": peaks, "suspect_errors": suspects}
        found["updated"] = sorted({*updated, *self._saved.get("updated", ())})
        if kept := {key: value for key, value in found.items() if value}:
            amend_run(self._run, **{_KEY: kept})

    def _read_status(self) -> dict[str, dict[str, Any]]:
        if self._toolkit is not None and not getattr(self._toolkit, "in_process", False):
            with contextlib.suppress(ToolshedError):  # a pool that is down must not cost the summary
                return self._toolkit.get_tool_status()
        return {}


def add_tool_health(run: RunFolder, summary: dict[str, Any]) -> None:
    saved = run.info().get(_KEY, {})
    summary |= {key: saved[key] for key in ("peak_gpu_memory_gb", "suspect_errors") if key in saved}
    notes = [
        f"{count:,} errors of {tool} came from workers that were later replaced as broken, so they may be "
        "no fault of the calls. On a shared server, some may belong to other runs."
        for tool, count in saved.get("suspect_errors", {}).items()
    ]
    notes += [
        f"{tool} was updated during the run, so results come from two versions."
        for tool in saved.get("updated", ())
    ]
    if notes:
        summary["caveats"] = [*summary.get("caveats", ()), *notes]
