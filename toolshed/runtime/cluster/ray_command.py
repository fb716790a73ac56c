"""`ray start` on a node of a job. Run as a module, this is that command with its outside contacts off."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from toolshed.runtime.cluster.ray_internals import silence_ray, start_node

#: The label with a node's place in its job, from 0.
RANK_LABEL = "toolshed/rank"
#: In a job, names a private folder on the node, with a path short enough for sockets. It goes with the job.
NODE_FOLDER_VARIABLE = "TOOLSHED_NODE_FOLDER"
#: In a job with `cluster.interface`, the node's address on that interface.
NODE_ADDRESS_VARIABLE = "TOOLSHED_NODE_ADDRESS"


def start_arguments(
    folder: Path, *, cpus: int, gpus: int, head: str | None, ip: str | None, labels: Mapping[str, str]
) -> list[str]:
    """For a node that joins `head`, or is the head. The system picks every port, so clusters can share it."""
    flags = {
        "temp-dir": folder,
        "num-cpus": cpus,
        "num-gpus": gpus,
        "labels": json.dumps(dict(labels)),
        "node-ip-address": ip,
        "object-store-memory": _object_store_bytes(),
        **dict.fromkeys(("min-worker-port", "max-worker-port", "dashboard-agent-listen-port"), 0),
        **({"address": head} if head else {"port": 0, "include-dashboard": "false"}),
    }
    # Without --block, Ray's daemons would leave the job's process tree and survive scancel.
    arguments = ["--block", "--log-color=false", *([] if head else ["--head", "--disable-usage-stats"])]
    return arguments + [f"--{name}={value}" for name, value in flags.items() if value is not None]


def cluster_address(folder: Path) -> str | None:
    """The cluster's address, once the node with this folder is up."""
    with contextlib.suppress(FileNotFoundError):
        return (folder / "ray_current_cluster").read_text().strip() or None
    return None


def job_cpus() -> int:
    """How many of this node's CPUs the job has."""
    return int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ["SLURM_CPUS_ON_NODE"])


def _object_store_bytes() -> int | None:
    """Ray's usual 30%, but of the job's memory: by itself it would measure the whole node."""
    per_node, per_cpu = (int(os.environ.get(f"SLURM_MEM_PER_{unit}") or 0) for unit in ("NODE", "CPU"))
    if not (megabytes := per_node or (per_cpu and per_cpu * job_cpus())):
        return None
    return max(100 * 2**20, int(min(0.3 * megabytes * 2**20, 0.9 * shutil.disk_usage("/dev/shm").free)))


if __name__ == "__main__":
    silence_ray(also=("start_monitor", "start_ray_client_server"))
    start_node(sys.argv[1:])
