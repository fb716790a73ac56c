"""What to ask Slurm for: the user's options, and the fewest GPUs and CPUs on which the tools fit."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from toolshed.errors import ConfigError
from toolshed.records import redact_text
from toolshed.runtime.cluster.planner import Node, Plan, plan
from toolshed.runtime.cluster.slurm import minutes
from toolshed.runtime.config import ToolConfig, parse_tool_configs

from ..config.models import require_downloaded
from ..config.settings import Settings
from ..running.driver import extra_gpus
from .container import Container

MOST_GPUS_PER_NODE = 8  # unless cluster.gpus_per_node says that nodes have more
#: sbatch options that would break the job's layout or logs, and what to set in their place.
_RESERVED = {"nodes": "cluster.nodes", "time": "cluster.time", "cpus-per-task": "cluster.cpus_per_node"}
_RESERVED |= dict.fromkeys(("ntasks", "ntasks-per-node"), "cluster.nodes")
_RESERVED |= dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), "cluster.gpus_per_node")
_RESERVED |= {"array": "--multirun or shard.count", "output": "out", "error": "out"}
#: The same for srun, where options also have short names.
_RESERVED_FOR_SRUN = re.compile(r"-[Nnoec]|--(nodes|ntasks|ntasks-per-node|output|error|cpus-per-task)(=|$)")


@dataclass(frozen=True)
class Request:
    parameters: dict[str, Any]  # submitit's
    extra_gpus: int
    summary: str
    packing: str
    container: Container | None = None


def starts_tools(settings: Settings) -> bool:
    return bool(settings["tools"]) and not settings["cluster"]["server"]


def request_for(settings: Settings, job_name: str) -> Request:
    cluster, extra = settings["cluster"], extra_gpus(settings)
    options = {str(key).lstrip("-").replace("_", "-"): value for key, value in cluster["sbatch"].items()}
    options = {key: value for key, value in options.items() if value is not None and value is not False}
    _check(cluster, options, starts_tools(settings))
    configs = parse_tool_configs(settings["tools"] if starts_tools(settings) else {})
    if cluster["offline"] and configs:
        require_downloaded(settings["tools"])
    own_gres = re.search(r"\bgpu(?::[^:,]+)??(?::(\d+))?(?:,|$)", str(options.get("gres", "")))
    gpus, layout = _fit(
        configs, cluster, extra, int(own_gres[1] or 1) if own_gres else cluster["gpus_per_node"]
    )
    cpus = (
        cluster["cpus_per_node"]
        or gpus * int(options.pop("cpus-per-gpu", 0))
        or _cpus(configs, cluster, gpus)
    )
    options.pop("cpus-per-gpu", None)
    if gpus and not own_gres:
        card = ":".join(filter(None, ["gpu", cluster["gpu_type"], str(gpus)]))
        options["gres"] = ",".join(filter(None, [card, options.get("gres")]))
    limit = minutes(cluster["time"])
    own_memory = options.keys() & {"mem", "mem-per-cpu", "mem-per-gpu"}  # sbatch takes only one of the three
    mem_gb = None if own_memory else cluster["mem_gb"]
    parameters = {
        **{
            key: cluster[key]
            for key in ("nodes", "account", "partition", "qos", "constraint", "array_parallelism")
        },
        "job_name": cluster["job_name"] or job_name,
        "time": limit or 0,
        "ntasks_per_node": 1,
        "cpus_per_task": cpus,
        "mem": mem_gb and f"{math.ceil(mem_gb * 1024)}M",
        "setup": [*(["export HF_HUB_OFFLINE=1"] if cluster["offline"] else []), *cluster["setup"]] or None,
        "signal_delay_s": min(120, 6 * (limit or 20)),
        "stderr_to_stdout": True,
        "wckey": None,  # sites that track these keys refuse submitit's default
        "additional_parameters": options if "no-requeue" in options else {"requeue": True} | options,
        # Some Slurm versions do not hand the job's CPU count on to srun.
        "srun_args": [
            f"--cpus-per-task={cpus}",
            "--cpu-bind=none",
            "--export=ALL",
            "--kill-on-bad-exit=1",
            "--wait=0",
            *cluster["srun_args"],
        ],
    }
    packing = [layout.describe()]
    packing += [f"node {rank}: all {gpus} GPUs are the trainer's" for rank in range(cluster["trainer_nodes"])]
    packing += [f"node 0: the last {extra} GPU(s) are the pipeline's"] if extra else []
    if gpus and not (mem_gb or own_memory):
        packing.append("The memory is the site's default, which may not hold a model. Set cluster.mem_gb.")
    summary = f"{cluster['nodes']} node(s) with {gpus} GPU(s) and {cpus} CPUs each"
    summary += f"{f', {mem_gb:g} GB of memory each' if mem_gb else ''}, time limit {cluster['time']}"
    return Request(parameters, extra, summary, "\n".join(packing), Container.of(cluster, gpus))


def _check(cluster: Settings, options: dict[str, Any], has_tools: bool) -> None:
    if not has_tools and cluster["nodes"] > 1:
        raise ConfigError("A job that starts no tools uses one node. Drop cluster.nodes, or set shard.count.")
    if cluster["trainer_nodes"] >= cluster["nodes"]:
        raise ConfigError("cluster.trainer_nodes leaves no node for the tools. Raise cluster.nodes.")
    if len(cluster["tmp_dir"].encode()) > 26 or not cluster["tmp_dir"].startswith("/"):
        raise ConfigError(
            "cluster.tmp_dir must be an absolute path of at most 26 bytes: it will hold sockets."
        )
    for key in options.keys() & _RESERVED.keys():
        raise ConfigError(f"cluster.sbatch.{key} cannot be set. Use {_RESERVED[key]}.")
    for word in filter(_RESERVED_FOR_SRUN.match, cluster["srun_args"]):
        raise ConfigError(
            f"cluster.srun_args cannot have {word}: Toolshed lays out the job's tasks and logs."
        )
    named = {
        key: cluster[key] for key in ("account", "partition", "qos", "constraint", "job_name", "gpu_type")
    }
    for key, value in (named | options).items():
        if (
            not re.fullmatch(r"[a-z][a-z_-]*", key)
            or not str(value).isprintable()
            or isinstance(value, dict | list)
        ):
            raise ConfigError(
                f"The sbatch option {key!r} must have a long name and one line of text as its value."
            )
    arguments = [cluster["container"] or "", *cluster["srun_args"], *cluster["container_args"]]
    for line in [*cluster["setup"], *arguments, *(f"{key}={value}" for key, value in options.items())]:
        literal = re.sub(r"""=["']?[$`]""", " ", line)  # `KEY=$(cat file)` gives nothing away
        if redact_text(literal) != literal:
            raise ConfigError(
                f"This would put a secret in the sbatch script: {redact_text(line)}\n"
                "Export it in your shell, which the job inherits, or read it from a file: KEY=$(cat FILE)"
            )


def _fit(
    configs: dict[str, ToolConfig], cluster: Settings, extra: int, given: int | None
) -> tuple[int, Plan]:
    """Each node's GPUs, and the tools' places. Trainers' nodes come first; the pipeline runs on node 0."""
    if given is not None and given < extra:
        raise ConfigError(f"The pipeline needs {extra} GPU(s) of its own. Raise cluster.gpus_per_node.")
    counts = range(extra, max(extra, MOST_GPUS_PER_NODE) + 1) if given is None else [given]
    for count in counts:
        nodes = [
            Node(
                f"node {rank}",
                cluster["cpus_per_node"] or math.inf,
                count - (0 if rank else extra),
                cluster["gpu_memory_gb"],
            )
            for rank in range(cluster["trainer_nodes"], cluster["nodes"])
        ]
        try:
            return count, plan(configs, nodes)
        except ConfigError as error:
            refusal = error
    raise ConfigError(
        f"{refusal}\nOn Slurm, see cluster.nodes, cluster.gpus_per_node and cluster.gpu_memory_gb."
    )


def _cpus(configs: dict[str, ToolConfig], cluster: Settings, gpus: int) -> int:
    """What the workers ask for, or else one each, and two for Ray and the pipeline. At least 4 to a GPU."""
    workers = sum((config.resources.num_cpus or 1) * config.most_actors for config in configs.values())
    return int(max(math.ceil(workers / (cluster["nodes"] - cluster["trainer_nodes"])) + 2, 4 * gpus))
