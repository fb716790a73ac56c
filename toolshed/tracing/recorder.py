"""Records and traces for a program of one's own, such as one that uses `ToolAgent`."""

from __future__ import annotations

import os
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

from toolshed._util.files import write_json
from toolshed.records import RunFolder, RunWriter
from toolshed.tracing.settings import TracingSettings
from toolshed.tracing.tracer import Delivery, open_tracer


class Recorder:
    """Keeps episodes in a run folder, and traces them. Close it, or use it in a `with` block.

    Args:
        out: The folder. One that a `Recorder` wrote before is continued.
        tracing: `none`, `weave`, `wandb`, `both`, or a mapping with the keys of `conf/tracing`.
        config: What to save and send as the run's config; secrets are left out.

    Example:
        with Recorder("runs/chat", "weave") as recorder:
            agent = create_tool_agent(toolkit, tracer=recorder)
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        tracing: TracingSettings | Mapping[str, Any] | str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        settings = TracingSettings.parse(tracing)
        self.run = RunFolder(out)
        saved = {**(config or {}), "tracing": settings.model_dump()}
        info = {"pipeline": "agent", "settings": {"pipeline": "agent"}}
        self._writer: RunWriter | None = RunWriter(self.run, saved, info)
        self._tracer = open_tracer(settings, self.run.path, saved)

    def record(self, record: Mapping[str, Any]) -> None:
        """Save an episode, given as any of the fields of `toolshed.records.Record`. Thread-safe."""
        if self._writer is None:
            raise ValueError(f"The Recorder of {self.run.path} is closed; open another.")
        now = time.time()
        blank = {"id": uuid.uuid4().hex[:12], "status": "ok", "attempts": 1, "started_at": now}
        blank |= {"ended_at": now, "input": {}, "output": {}, "images": [], "calls": []}
        self._tracer.record(self._writer.append({**blank, **record}))

    def close(self) -> list[Delivery]:
        """Write the summary, and wait for the backends."""
        writer, self._writer = self._writer, None
        if writer is not None:
            with writer:
                counts = Counter(record["status"] for record in self.run.records())
                headline = {"samples": counts["ok"], "failed": counts.total() - counts["ok"]}
                summary = {"pipeline": "agent", "complete": True, "exit_code": 0, "headline": headline}
                write_json(self.run.path / "summary.json", summary)
        return self._tracer.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
