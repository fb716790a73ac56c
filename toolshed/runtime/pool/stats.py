"""What a pool counts, for `get_tool_status` and for Prometheus."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import Any

from ray.util import metrics

from toolshed.tool_result import OUTCOMES

_RECENT = 2048  # percentiles cover this many of the latest calls
_SOURCES = ("computed", "merged", "cache", "disk")


class PoolStats:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter(dict.fromkeys(OUTCOMES, 0))
        self.sources: Counter[str] = Counter(dict.fromkeys(_SOURCES, 0))
        self.waits: deque[float] = deque(maxlen=_RECENT)
        self.runs: deque[float] = deque(maxlen=_RECENT)
        self.batches: deque[int] = deque(maxlen=_RECENT)
        self.busy_s = 0.0
        self.waited_s = 0.0
        self.retries = 0
        self.restarts = 0
        self.suspect_errors = 0  # that callers got from replicas which were replaced soon after

    def summary(self) -> dict[str, Any]:
        return {
            "outcomes": dict(self.outcomes),
            "sources": dict(self.sources),
            "wait_s": _percentiles(self.waits),
            "run_s": _percentiles(self.runs),
            "mean_batch_size": sum(self.batches) / max(1, len(self.batches)),
            "busy_s": self.busy_s,
            "retries": self.retries,
            "restarts": self.restarts,
            "suspect_errors": self.suspect_errors,
        }


def _percentiles(values: Iterable[float]) -> dict[str, float]:
    ordered = sorted(values) or [0.0]
    return {f"p{rank}": ordered[len(ordered) * rank // 100] for rank in (50, 95, 99)}


class Exporter:
    """Publishes a pool's status through Ray's Prometheus endpoint, off the call path."""

    #: Status key: metric name, and the label that a nested status's keys go under.
    GAUGES: Mapping[str, tuple[str, str | None]] = {
        "total_actors": ("replicas", None),
        "busy_actors": ("busy_replicas", None),
        "queued": ("queued_calls", None),
        "sessions": ("sessions", None),
        "mean_batch_size": ("mean_batch_size", None),
        "cache_bytes": ("cache_bytes", None),
        "wait_s": ("wait_seconds", "percentile"),
        "run_s": ("run_seconds", "percentile"),
    }
    COUNTERS: Mapping[str, tuple[str, str | None]] = {
        "outcomes": ("calls", "outcome"),
        "sources": ("answers", "source"),
        "busy_s": ("busy_seconds", None),
        "restarts": ("restarts", None),
        "retries": ("retries", None),
        "suspect_errors": ("suspect_errors", None),
    }

    def __init__(self, toolkit: str, tool: str) -> None:
        self._tags = {"toolkit": toolkit, "tool": tool}
        self._sent: dict[tuple[str, str], float] = {}
        self._metrics = {
            key: (kind(f"toolshed_{name}", tag_keys=(*self._tags, *([label] if label else []))), label)
            for kind, table in ((metrics.Gauge, self.GAUGES), (metrics.Counter, self.COUNTERS))
            for key, (name, label) in table.items()
        }

    def publish(self, status: Mapping[str, Any]) -> None:
        for key, (metric, label) in self._metrics.items():
            for part, value in (status[key] if label else {"": status[key]}).items():
                tags = self._tags | ({label: part} if label else {})
                if isinstance(metric, metrics.Gauge):
                    metric.set(value, tags)
                elif isinstance(metric, metrics.Counter) and value > self._sent.get((key, part), 0):
                    metric.inc(value - self._sent.get((key, part), 0), tags)
                    self._sent[key, part] = value
