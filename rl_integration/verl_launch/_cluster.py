"""verl's own Ray cluster over a job's trainer nodes.

Every node of a job is already in the tools' cluster, so an actor of that one starts verl's Ray on each.
That needs no srun, which a container lacks. verl cannot use the tools' cluster itself, because its Python and
its Ray may be other versions.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolshed.errors import ConfigError, StartError
from toolshed.runtime.cluster import ray_command
from toolshed.runtime.cluster.placement import ROLE_LABEL
from toolshed.runtime.cluster.ray_command import NODE_ADDRESS_VARIABLE, NODE_FOLDER_VARIABLE, RANK_LABEL

from ._process import guarded

START_S = 600.0  # an environment on a network file system can take minutes to import
#: The beginnings of the variables that differ between a job's nodes.
_OF_EACH_NODE = ("SLURM", "HOSTNAME", "CUDA_VISIBLE_DEVICES", NODE_ADDRESS_VARIABLE, NODE_FOLDER_VARIABLE)


@dataclass(frozen=True)
class NodeSettings:
    python: str
    environment: dict[str, str]
    gpus: int
    cpus: int
    logs: Path


@contextlib.contextmanager
def trainer_cluster(nodes: int, settings: NodeSettings) -> Iterator[str]:
    """Ray on this node, which is the job's first, and on the next `nodes - 1`. Gives its address."""
    import ray

    labels = [node["Labels"] for node in ray.nodes() if node["Alive"]] if ray.is_initialized() else []
    ranks = {each.get(RANK_LABEL) for each in labels if each.get(ROLE_LABEL) == "trainer"}
    if not ranks >= {str(rank) for rank in range(nodes)}:
        raise ConfigError(f"verl on {nodes} nodes needs a Slurm job with cluster.trainer_nodes={nodes}.")
    with contextlib.ExitStack() as stack:
        head = _Node()
        stack.callback(head.stop)
        address = head.start(None, settings)
        actor: Any = ray.remote(num_cpus=0, num_gpus=settings.gpus)(_Node)
        others = [actor.options(label_selector={RANK_LABEL: str(rank)}).remote() for rank in range(1, nodes)]
        stack.callback(_stop, others)
        try:
            ray.get([node.start.remote(address, settings) for node in others], timeout=START_S + 60)
        except ray.exceptions.RayError as error:
            raise StartError(f"A trainer node did not join: {getattr(error, 'cause', error)}") from error
        yield address


def _stop(nodes: list[Any]) -> None:
    import ray

    ray.wait([node.stop.remote() for node in nodes], num_returns=len(nodes), timeout=30)
    for node in nodes:
        ray.kill(node)


class _Node:
    """verl's Ray on the node that this object is on, with the cards that its process sees."""

    def __init__(self) -> None:
        self._folder = Path(os.environ[NODE_FOLDER_VARIABLE], "t")
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, head: str | None, settings: NodeSettings) -> str:
        import ray

        shutil.rmtree(self._folder, ignore_errors=True)  # an earlier driver's
        ip, log = ray.util.get_node_ip_address(), settings.logs / f"ray-{socket.gethostname()}.log"
        arguments = ray_command.start_arguments(
            self._folder, cpus=settings.cpus, gpus=settings.gpus, head=head, ip=ip, labels={}
        )
        own = {name: value for name, value in os.environ.items() if name.startswith(_OF_EACH_NODE)}
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                guarded([settings.python, "-P", "-m", ray_command.__name__, *arguments]),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=settings.environment | own,
            )
        deadline = time.monotonic() + START_S
        while not (address := ray_command.cluster_address(self._folder)):
            if self._process.poll() is not None or time.monotonic() > deadline:
                ending = log.read_text(errors="replace")[-1000:]
                raise StartError(f"verl's Ray did not start. The end of {log}:\n{ending}")
            time.sleep(0.2)
        return address

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.wait()
