"""The keys, types and defaults of the settings that the launcher reads.

The owner of each other group checks its own: `tools` in `toolshed.runtime.config`, the rest in the pipeline.
"""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

Positive = Annotated[int, Field(gt=0, lt=100_000)]
Amount = Annotated[float, Field(gt=0, lt=100_000)]
Count = Annotated[int, Field(ge=0, le=1000)]


class _Group(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _FromThisMachine(_Group):
    kind: str
    # With any of these three, each run is a process of its own, started by submitit's local executor.
    parallel_runs: Positive | None = None  # how many at once; by default one for each CPU
    gpus_per_run: Count | None = None
    run_minutes: Amount | None = None  # a run's time limit


class LocalCluster(_FromThisMachine):
    kind: str = "local"


class ExistingCluster(_FromThisMachine):
    kind: str = "existing"
    server: str | None = None  # a server started by `toolshed serve`
    address: str | None = None  # or a Ray cluster; by default the one that runs on this machine
    router_name: str | None = None  # use this running toolkit on that cluster, and start no tools
    namespace: str = "toolshed"


class SlurmCluster(_Group):
    kind: str = "slurm"
    server: str | None = None  # use this server's tools, and start none in the job

    nodes: Positive = 1
    trainer_nodes: Count = 0  # how many of the nodes get no tools
    gpus_per_node: Count | None = None  # by default, the fewest on which the tools fit
    gpu_type: str | None = None
    gpu_memory_gb: Amount | None = None  # of one card, to pack tools that give `gpu_memory_gb`
    cpus_per_node: Positive | None = None  # by default, from the number of workers
    mem_gb: Amount | None = None  # of one node

    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    constraint: str | None = None
    time: str = "4:00:00"  # in any of sbatch's forms
    job_name: str | None = None
    setup: list[str] = []  # shell lines that run before the job
    sbatch: dict[str, Any] = {}  # any other option, such as {mail-type: END}
    srun_args: list[str] = []  # such as [--mpi=none]
    array_parallelism: Positive = 256
    max_array_size: Positive | None = None  # by default, what Slurm's own config allows
    interface: str | None = None  # such as ib0; by default, the one that leads to the other nodes' names

    container: str | None = None  # an image: a file, a folder or a registry's name for one
    container_runtime: Literal["pyxis", "apptainer", "singularity"] | None = None  # by default, by the image
    container_mounts: list[str] = []  # each PATH, PATH:TARGET or PATH:TARGET:ro
    container_args: list[str] = []  # more of the runtime's flags
    container_python: str | None = None  # the one in the image that has Toolshed; by default python3
    check_in_job: bool = False  # this host lacks what the checks of tools and pipeline import or read

    offline: bool = False  # the nodes cannot reach the model hub; see `toolshed download`
    precheck: bool = True  # ask `sbatch --test-only` first
    wait: bool = True  # follow the job to its end
    max_requeues: Count = 20  # after time limits and lost nodes
    max_ray_restarts: Count = 3  # on each node but the first
    join_timeout: Amount = 300.0  # seconds for every node to join
    tmp_dir: str = "/tmp"  # on each node; Ray's sockets and logs go in a private folder under it

    @field_validator("time", mode="before")
    @classmethod
    def _is_text(cls, time: Any) -> Any:
        if not isinstance(time, str):
            raise ValueError("put it in quotes: without them YAML reads 4:00:00 as the number 14400")
        return time

    @field_validator("srun_args", "container_args", mode="before")
    @classmethod
    def _words(cls, arguments: Any) -> Any:
        return shlex.split(arguments) if isinstance(arguments, str) else arguments

    @field_validator("setup", "container_mounts", mode="before")
    @classmethod
    def _one_line(cls, setup: Any) -> Any:
        return [setup] if isinstance(setup, str) else setup


CLUSTERS: dict[str, type[BaseModel]] = {
    "local": LocalCluster,
    "existing": ExistingCluster,
    "slurm": SlurmCluster,
}


class Shard(_Group):
    index: int | None = None
    count: int = Field(default=1, ge=1, le=10_000)

    @model_validator(mode="after")
    def _is_one_of_them(self) -> Self:
        if not 0 <= (self.index or 0) < self.count:
            raise ValueError("give a shard.index from 0 to shard.count - 1")
        return self


class Config(_Group):
    tools: dict[str, Any] = {}
    cluster: Any = None
    pipeline: Any = None
    data: Any = None
    policy: Any = None
    tracing: Any = None
    out: str | None = None
    accept_changes: bool = False
    wording: str | None = None
    shard: Shard = Shard()


class RecipeConfig(Config):
    stages: Any = None
    recipe: Any = None


class ServeConfig(Config):
    name: str = "toolshed_router"
    listen: str | None = None
    idle_minutes: float | None = None
    http_port: int = 0
    episode_minutes: float = 15.0
    image_gb: float | None = None
