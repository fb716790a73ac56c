"""The keys, types and defaults of the settings that the launcher reads.

The owner of each other group checks its own: `tools` in `toolshed.runtime.config`, the rest in the pipeline.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class LocalCluster:
    kind: str = "local"


@dataclass
class ExistingCluster:
    kind: str = "existing"
    server: str | None = None  # a server started by `toolshed serve`
    address: str | None = None  # or a Ray cluster; by default the one that runs on this machine
    router_name: str | None = None  # use this running toolkit on that cluster, and start no tools
    namespace: str = "toolshed"


@dataclass
class SlurmCluster:
    kind: str = "slurm"
    server: str | None = None  # use this server's tools, and start none in the job

    nodes: int = 1
    trainer_nodes: int = 0  # how many of the nodes get no tools
    gpus_per_node: int | None = None  # by default, the fewest on which the tools fit
    gpu_type: str | None = None
    gpu_memory_gb: float | None = None  # of one card, to pack tools that give `gpu_memory_gb`
    cpus_per_node: int | None = None  # by default, from the number of workers
    mem_gb: float | None = None  # of one node

    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    constraint: str | None = None
    time: str = "4:00:00"  # in any of sbatch's forms
    job_name: str | None = None
    setup: list[str] = field(default_factory=list)  # shell lines that run before the job
    sbatch: dict[str, Any] = field(default_factory=dict)  # any other option, such as {mail-type: END}
    array_parallelism: int = 256

    offline: bool = False  # the nodes cannot reach the model hub; see `toolshed download`
    precheck: bool = True  # ask `sbatch --test-only` first
    wait: bool = True  # follow the job to its end
    max_requeues: int = 20  # after time limits and lost nodes
    max_ray_restarts: int = 3  # on each node but the first
    join_timeout: float = 300.0  # seconds for every node to join
    tmp_dir: str = "/tmp"  # on each node; Ray's sockets and logs go in a private folder under it


CLUSTERS = {"local": LocalCluster, "existing": ExistingCluster, "slurm": SlurmCluster}


@dataclass
class Shard:
    index: int | None = None
    count: int = 1


@dataclass
class Config:
    tools: dict[str, Any] = field(default_factory=dict)
    cluster: Any = None
    pipeline: Any = None
    data: Any = None
    policy: Any = None
    tracing: Any = None
    out: str | None = None
    shard: Shard = field(default_factory=Shard)


@dataclass
class RecipeConfig(Config):
    stages: Any = None
    recipe: Any = None


@dataclass
class ServeConfig(Config):
    name: str = "toolshed_router"
    listen: str | None = None
    idle_minutes: float | None = None
    http_port: int = 0
    episode_minutes: float = 15.0
