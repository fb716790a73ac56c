"""A toolkit's status as a table for the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.markup import escape
from rich.table import Table


def render(status: Mapping[str, Mapping[str, Any]]) -> Table:
    """A column per tool, from `get_tool_status()`. Print it with rich."""
    table = Table("", *map(escape, status), box=box.SIMPLE_HEAD)
    columns = [_cells(tool) for tool in status.values()]
    for label in columns[0] if columns else ():
        table.add_row(label, *(column[label] for column in columns))
    return table


def _cells(tool: Mapping[str, Any]) -> dict[str, str]:
    sources, total = tool["sources"], max(1, sum(tool["sources"].values()))
    starting = tool["total_actors"] - tool["busy_actors"] - tool["available_actors"]
    hits = sources["cache"] + sources["disk"]
    return {
        "state": tool["state"],
        "replicas": f"{tool['total_actors']} ({tool['busy_actors']} busy"
        + (f", {starting} starting)" if starting else ")"),
        "queue": str(tool["queued"]),
        "sessions": str(tool["sessions"]),
        "wait p50/95/99": _times(tool["wait_s"]),
        "run p50/95/99": _times(tool["run_s"]),
        "batch size": f"{tool['mean_batch_size']:.1f}",
        "cache hits": f"{hits / total:.0%} ({tool['cache_bytes'] / 2**20:.0f} MB)",
        "merged": f"{sources['merged'] / total:.0%}",
        **{outcome: f"{count:,}" for outcome, count in tool["outcomes"].items()},
        "retries": str(tool["retries"]),
        "restarts": str(tool["restarts"]),
        "suspect errors": str(tool["suspect_errors"]),
        "peak GPU memory": f"{peak:.1f} GB" if (peak := tool["peak_gpu_memory_gb"]) else "",
    }


def _times(percentiles: Mapping[str, float]) -> str:
    if max(percentiles.values()) >= 1:
        return "/".join(f"{seconds:.1f}" for seconds in percentiles.values()) + " s"
    return "/".join(f"{seconds * 1000:.0f}" for seconds in percentiles.values()) + " ms"
