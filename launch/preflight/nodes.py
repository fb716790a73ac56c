"""The checks that need the job's machines: their cards, their links, and a real call of each tool."""

from __future__ import annotations

import functools
import math
import shutil
import socket
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from toolshed._util.host.needs import GpuProgram
from toolshed.errors import ConfigError, StartError, ToolshedError
from toolshed.runtime.cluster import planner
from toolshed.runtime.cluster.placement import card_memory_gb
from toolshed.runtime.config import ToolConfig

from ..config.settings import Settings
from ..running.driver import extra_gpus, open_toolkit
from ..running.gpus import visible_cards
from .calls import call_each
from .cards import AllReduce, try_cuda
from .findings import Finding, attempt, failure
from .ready import needs_of, own_tools

_REACH_S = 20
_LEAST_TMP_GB = 1


@dataclass(frozen=True)
class Machine:
    """This one, or with a `ray_id` a node of the preflight's job."""

    name: str
    gpus: int
    address: str = "127.0.0.1"
    ray_port: int = 0
    ray_id: str | None = None

    def start(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Begin a function there, with all its cards, and return what waits for the result."""
        if self.ray_id is None:
            return functools.partial(function, *arguments)
        there = NodeAffinitySchedulingStrategy(self.ray_id, soft=False)
        task = ray.remote(_returning_errors).options(
            num_cpus=0, num_gpus=self.gpus, scheduling_strategy=there
        )
        return functools.partial(_result, task.remote(function, *arguments))


def this_machine() -> list[Machine]:
    return [Machine(socket.gethostname(), len(visible_cards()))]


def job_machines() -> list[Machine]:
    """The nodes of the Ray cluster that this process has joined, its own first."""
    own = ray.get_runtime_context().get_node_id()
    return [
        Machine(
            node["NodeManagerHostname"],
            int(node["Resources"].get("GPU", 0)),
            node["NodeManagerAddress"],
            node["NodeManagerPort"],
            node["NodeID"],
        )
        for node in sorted(ray.nodes(), key=lambda node: node["NodeID"] != own)
        if node["Alive"]
    ]


def cards_for_one(config: ToolConfig) -> int:
    """The whole cards on which one worker of a tool runs."""
    return math.ceil(config.resources.num_gpus) or int(bool(config.gpu_memory_gb))


def gpu_programs(settings: Settings) -> dict[str, GpuProgram]:
    """The trainers, and the policies whose weights the run loads itself."""
    from toolshed.agent import provider_from_config

    needs = needs_of(settings)
    programs = dict(needs.trainers)
    for subject, node in needs.policies.items():
        try:
            provider = provider_from_config(node)
        except ToolshedError:  # its own check reports that
            continue
        if provider and (gpus := provider.gpus_needed(on_slurm=settings["cluster"]["kind"] == "slurm")):
            programs[subject] = GpuProgram(node.get("python"), gpus)
    return programs


def with_cards(settings: Settings, machines: Sequence[Machine], failed: set[str]) -> Iterator[Finding]:
    """`failed` has the subjects of the failures so far. A tool among them is not started."""
    cluster, programs, configs = settings["cluster"], gpu_programs(settings), own_tools(settings)
    if machines[0].ray_id:
        for machine in machines:
            others = [other for other in machines if other is not machine]
            arguments = others, settings["out"], cluster["tmp_dir"]
            yield attempt(machine.name, machine.start(_try_node, *arguments))
    elsewhere = cluster["kind"] == "existing"  # its tools run on that cluster's cards
    gpu_tools = [name for name, config in configs.items() if cards_for_one(config) and not elsewhere]
    has_cards = all(machine.gpus for machine in machines)
    if (users := [*gpu_tools, *programs]) and not has_cards:
        bare = ", ".join(machine.name for machine in machines if not machine.gpus)
        yield Finding("FAIL", "GPU", f"{bare} has no NVIDIA card. These need one: {', '.join(users)}.")
    elif users:
        yield attempt("GPU", functools.partial(_cards_suffice, settings, machines))
        yield from _try_programs(programs, machines)
    if not configs and settings["tools"] and (cluster.get("server") or cluster.get("router_name")):
        yield from _call(settings, "tools")
    for name in configs:
        if {name, f"tools.{name}"} & failed or (name in gpu_tools and not has_cards):
            yield Finding("note", name, "not called, because of the problems above")
        else:  # alone, so that one card holds it and its failure hides no other
            alone = (settings["tools"][name] or {}) | {"num_actors": 1, "max_actors": None}
            where = {"kind": "local"} if cluster["kind"] == "slurm" else cluster  # a job has joined its Ray
            yield from _call(settings | {"tools": {name: alone}, "cluster": where}, name)


def _call(settings: Settings, subject: str) -> Iterator[Finding]:
    try:
        with open_toolkit(settings, f"preflight-{uuid.uuid4().hex[:8]}") as toolkit:
            yield from call_each(toolkit)
    except Exception as error:
        yield failure(subject, error)


def _cards_suffice(settings: Settings, machines: Sequence[Machine]) -> str:
    cluster, first = settings["cluster"], machines[0]
    sizes = [machine.start(card_memory_gb)() for machine in machines]
    size, planned = min(filter(None, sizes), default=None), cluster.get("gpu_memory_gb")
    if size and planned and size < 0.95 * planned:  # a card of 80 GB may report 79.6
        raise ConfigError(f"The cards have {size:g} GB, and cluster.gpu_memory_gb says {planned:g}.")
    if cluster["kind"] == "local":  # on Slurm, the job's request has been planned already
        if (own := extra_gpus(settings)) > first.gpus:
            raise ConfigError(f"The pipeline needs {own} GPUs of its own, and {first.gpus} are visible here.")
        planner.plan(own_tools(settings), [planner.Node(first.name, math.inf, first.gpus - own, size)])
    return f"{first.gpus} card(s)" + (f" of {size:g} GB" if size else "")


def _try_programs(programs: dict[str, GpuProgram], machines: Sequence[Machine]) -> Iterator[Finding]:
    """Each Python once on each machine, and each shape of a sum once."""
    tried: dict[str, bool] = {}
    summed = set()
    for subject, program in programs.items():
        python = program.python or sys.executable
        if python not in tried:
            findings = [attempt(subject, machine.start(try_cuda, python)) for machine in machines]
            tried[python] = not any(finding.failed for finding in findings)
            yield from dict.fromkeys(findings)
        used = machines[: program.nodes]
        shape = (python, len(used), min(program.gpus, *(machine.gpus for machine in used)))
        if tried[python] and shape[1] * shape[2] > 1 and shape not in summed:
            summed.add(shape)
            yield attempt("NCCL", functools.partial(sum_over_cards, python, used, shape[2]))


def sum_over_cards(python: str, machines: Sequence[Machine], per_node: int, backend: str = "nccl") -> str:
    with socket.socket() as probe:
        probe.bind((machines[0].address, 0))
        job = AllReduce(python, len(machines), per_node, machines[0].address, probe.getsockname()[1], backend)
    for wait in [machine.start(job.run, rank) for rank, machine in enumerate(machines)]:
        wait()
    return f"{python} summed over {per_node} process(es) on each of {len(machines)} node(s)"


def _try_node(others: Sequence[Machine], out: str, tmp_dir: str) -> str:
    problems = []
    for other in others:
        try:
            socket.create_connection((other.address, other.ray_port), _REACH_S).close()
        except OSError as error:
            problems.append(
                f"It cannot reach {other.name} at {other.address} ({error}). See cluster.interface."
            )
    if not Path(out).parent.is_dir():  # the preflight's own folder was made there
        problems.append(f"It does not see {Path(out).parent}. Give an out=DIR that all nodes share.")
    if (free := shutil.disk_usage(tmp_dir).free / 2**30) < _LEAST_TMP_GB:
        problems.append(f"Its {tmp_dir} has {free:.1f} GB free, too little for Ray. See cluster.tmp_dir.")
    if problems:
        raise StartError(" ".join(problems))
    reached = "".join(f"reaches {other.name}, " for other in others)
    return f"{reached}sees the run's folder, {free:.0f} GB free in {tmp_dir}"


def _returning_errors(function: Callable[..., Any], *arguments: Any) -> Any:
    """Ray would wrap a raised error in a traceback."""
    try:
        return function(*arguments)
    except ToolshedError as error:
        return error


def _result(task: Any) -> Any:
    if isinstance(result := ray.get(task), ToolshedError):
        raise result
    return result
