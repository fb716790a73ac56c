"""One node's Ray inside a job. Run as a module, this is Ray's command line with its outside contacts off."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import psutil

from toolshed.runtime.cluster.ray_internals import QUIET_ENVIRONMENT, silence_ray, start_node

from ..config.settings import Settings
from ..running.logs import last_lines
from ..running.processes import is_alive, start_module

RANK_LABEL = "toolshed/rank"
_LOGS = ("raylet.err", "raylet.out", "gcs_server.err", "gcs_server.out")


class RayNode:
    """The system picks every port and the folder is new, so any number of clusters can share a node."""

    def __init__(
        self,
        cluster: Settings,
        rank: int,
        cards: list[str],
        head: str | None,
        peer: str | None,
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
        cpus = int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ["SLURM_CPUS_ON_NODE"])
        flags = {
            "temp-dir": self.folder,
            "num-cpus": cpus,
            "num-gpus": len(cards),
            "labels": json.dumps(labels),
            "node-ip-address": peer and _address_towards(peer),
            "object-store-memory": _object_store_bytes(cpus),
            **dict.fromkeys(("min-worker-port", "max-worker-port", "dashboard-agent-listen-port"), 0),
            **({"address": head} if head else {"port": 0, "include-dashboard": "false"}),
        }
        # Without --block, Ray's daemons would leave the job's process tree and survive scancel.
        arguments = ["--block", "--log-color=false", *([] if head else ["--head", "--disable-usage-stats"])]
        arguments += [f"--{name}={value}" for name, value in flags.items() if value is not None]
        own = {"CUDA_VISIBLE_DEVICES": ",".join(cards)}
        self._process = start_module(__name__, arguments, {**environment, **QUIET_ENVIRONMENT, **own})

    def address(self) -> str | None:
        """The cluster's address, once this node is up."""
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / "ray_current_cluster").read_text().strip() or None
        return None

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


def _address_towards(peer: str) -> str | None:
    """This node's address on the way to another of the job's. Connecting a UDP socket sends nothing."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 9))
        return str(probe.getsockname()[0])
    return None


def _object_store_bytes(cpus: int) -> int | None:
    """Ray's usual 30%, but of the job's memory: by itself it would measure the whole node."""
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE") or 0) or cpus * int(
        os.environ.get("SLURM_MEM_PER_CPU") or 0
    )
    if not megabytes:
        return None
    return max(100 * 2**20, int(min(0.3 * megabytes * 2**20, 0.9 * shutil.disk_usage("/dev/shm").free)))


if __name__ == "__main__":
    silence_ray(also=("start_monitor", "start_ray_client_server"))
    start_node(sys.argv[1:])
