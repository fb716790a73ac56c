"""One node's Ray inside a job."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import psutil

from toolshed.runtime.cluster import ray_command
from toolshed.runtime.cluster.ray_command import NODE_FOLDER_VARIABLE, RANK_LABEL
from toolshed.runtime.cluster.ray_internals import QUIET_ENVIRONMENT

from ..config.settings import Settings
from ..running.logs import last_lines
from ..running.processes import is_alive, start_module

_LOGS = ("raylet.err", "raylet.out", "gcs_server.err", "gcs_server.out")


class RayNode:
    """The system picks every port and the folder is new, so any number of clusters can share a node."""

    def __init__(
        self,
        cluster: Settings,
        rank: int,
        cards: list[str],
        head: str | None,
        ip: str | None,
        environment: Mapping[str, str],
    ) -> None:
        # Ray opens its own folder to everyone, so that goes inside a private one.
        self.folder = Path(tempfile.mkdtemp(prefix="ts-", dir=cluster["tmp_dir"]), "r")
        self._raylet: psutil.Process | None = None
        labels = {
            RANK_LABEL: str(rank),
            "toolshed/role": "trainer" if rank < cluster["trainer_nodes"] else "tools",
        }
        if cluster["gpu_memory_gb"]:
            labels["toolshed/gpu-memory-gb"] = str(cluster["gpu_memory_gb"])
        arguments = ray_command.start_arguments(
            self.folder, cpus=ray_command.job_cpus(), gpus=len(cards), head=head, ip=ip, labels=labels
        )
        own = {"CUDA_VISIBLE_DEVICES": ",".join(cards), NODE_FOLDER_VARIABLE: str(self.folder.parent)}
        self._process = start_module(
            ray_command.__name__, arguments, {**environment, **QUIET_ENVIRONMENT, **own}
        )

    def address(self) -> str | None:
        """The cluster's address, once this node is up."""
        return ray_command.cluster_address(self.folder)

    def failure(self) -> str | None:
        """Why this node's Ray no longer runs. `ray start` itself overlooks a raylet that was terminated."""
        if (code := self._process.poll()) is not None:
            return f"Ray exited with status {code}"
        if self._raylet is None and self.address():
            with contextlib.suppress(psutil.Error):
                self._raylet = next((c for c in self._process.children() if c.name() == "raylet"), None)
        return "Ray's raylet has ended" if self._raylet and not is_alive(self._raylet) else None

    def remove(self, keep_logs_in: Path | None) -> None:
        """Delete the node's folder, after its processes have ended."""
        for name in _LOGS if keep_logs_in else ():
            if keep_logs_in and (text := last_lines(self.folder / "session_latest/logs" / name, 500)):
                keep_logs_in.mkdir(exist_ok=True)
                (keep_logs_in / name).write_text(text)
        shutil.rmtree(self.folder.parent, ignore_errors=True)
