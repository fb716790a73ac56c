"""Turn a plan into Ray's terms: read the cluster, reserve the cards, and give each replica its options."""

from __future__ import annotations

import dataclasses
import logging
import math
import subprocess
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from toolshed.errors import ConfigError
from toolshed.runtime.cluster import ray_internals
from toolshed.runtime.cluster.planner import Card, Node, Plan, Slot, plan
from toolshed.runtime.config import ToolConfig

log = logging.getLogger(__name__)

ROLE_LABEL = "toolshed/role"  # nodes whose role is "trainer" get no tools
GPU_MEMORY_LABEL = "toolshed/gpu-memory-gb"
NOT_ON_TRAINERS = {ROLE_LABEL: "!trainer"}
_RELEASE_S = 5.0  # how long Ray may take to report the GPUs of a toolkit that has just stopped
_RESERVE_S = 60.0


@dataclasses.dataclass
class Placement:
    """Ray's options and the thread count of each replica, and the placement group made for them."""

    replicas: dict[str, list[tuple[dict[str, Any], int]]]
    group: PlacementGroup | None
    plan: Plan


def place(
    configs: Mapping[str, ToolConfig], group: PlacementGroup | None, size: int | str | None, detached: bool
) -> Placement:
    """Reserve what the tools need, or raise `ConfigError` where Ray would wait for ever."""
    if group is not None and size is not None:
        raise ConfigError("Pass placement_group or placement_group_size, not both.")
    machines = {m["NodeID"]: m for m in ray.nodes() if m["Alive"]}
    _check_other_resources(configs)
    own = None  # the group, if it is made here
    if group is not None:  # either way, `ray_ids` has Ray's id for each node of the plan
        layout, ray_ids = _plan_in_group(configs, group, machines)
        bundles = {id(slot): list(ray_ids).index(slot.node) for slot in layout.slots}
    else:
        count = _gpu_count(size)
        layout, ray_ids = _plan_on_cluster(configs, machines, count)
        group, bundles = _reserve(configs, layout, ray_ids, count, detached)
        own = group
    log.info("%s", layout.describe())
    replicas: dict[str, list[tuple[dict[str, Any], int]]] = {name: [] for name in configs}
    for slot in layout.slots:
        resources = configs[slot.tool].resources
        options = resources.model_dump(
            include={"memory", "resources", "accelerator_type"}, exclude_defaults=True
        )
        options |= {"num_cpus": 0 if layout.shares_cpus else slot.cpus, "num_gpus": _rounded(slot.gpus)}
        if id(slot) in bundles and group is not None:
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, bundles[id(slot)])
        else:
            options["label_selector"] = NOT_ON_TRAINERS
            if not resources.others():
                options |= _prefer(ray_ids[slot.node])
        cores = machines[ray_ids[slot.node]]["Resources"].get("CPU", 1)
        replicas[slot.tool].append((options, max(1, round(min(slot.cpus, cores)))))
    return Placement(replicas, own, layout)


def on_callers_node() -> dict[str, Any]:
    """Ray's options for a pool or the registry: on this node, if it may host tools."""
    context = ray.get_runtime_context()
    labels: dict[str, Any] = context.get_node_labels()
    if labels.get(ROLE_LABEL) == "trainer":
        return {"label_selector": NOT_ON_TRAINERS}
    return {"label_selector": NOT_ON_TRAINERS, **_prefer(context.get_node_id())}


def _prefer(node_id: str) -> dict[str, Any]:
    # Ray places an actor that asks for no resource at random, hence the one byte.
    return {"scheduling_strategy": ray_internals.prefer_node(node_id), "memory": 1}


def _rounded(share: float) -> float:
    return math.floor(share * 10_000 + 1e-6) / 10_000  # Ray counts in ten-thousandths


def _gpu_count(size: int | str | None) -> int | None:
    if size in (None, "auto"):
        return None
    if not str(size).isdecimal() or int(str(size)) < 1:
        raise ConfigError(f"placement_group_size is {size!r}; give a number of GPUs, or 'auto'.")
    return int(str(size))


def _check_other_resources(configs: Mapping[str, ToolConfig]) -> None:
    wanted: Counter[str] = Counter()
    for config in configs.values():
        wanted.update({key: each * config.most_actors for key, each in config.resources.others().items()})
    present = ray.cluster_resources()
    for name, amount in wanted.items():
        if amount > present.get(name, 0):
            raise ConfigError(
                f"The tools ask for {amount:g} of the resource {name!r} and the cluster has "
                f"{present.get(name, 0):g}. Ask for less, or add a node that has it."
            )


def _plan_in_group(
    configs: Mapping[str, ToolConfig], group: PlacementGroup, machines: dict[str, Any]
) -> tuple[Plan, dict[Node, str]]:
    if not group.wait(_RESERVE_S):
        raise ConfigError(f"The cluster has no room for the placement group {group.bundle_specs}.")
    hosts = ray.util.placement_group_table(group)["bundles_to_node_id"]
    ray_ids = {
        Node(
            f"bundle {i}", bundle.get("CPU", 0), bundle.get("GPU", 0), _gpu_memory(machines[hosts[i]])
        ): hosts[i]
        for i, bundle in enumerate(group.bundle_specs)
    }
    return plan(configs, list(ray_ids), spread=True), ray_ids


def _plan_on_cluster(
    configs: Mapping[str, ToolConfig], machines: dict[str, Any], count: int | None
) -> tuple[Plan, dict[Node, str]]:
    hosts = {key: m for key, m in machines.items() if m["Labels"].get(ROLE_LABEL) != "trainer"}
    # A node without CPUs is there to attach a client, on a login host for instance.
    hosts = {key: m for key, m in hosts.items() if m["Resources"].get("CPU")} or hosts
    uses_gpus = any(config.gpu_memory_gb or config.resources.num_gpus for config in configs.values())
    memory = {key: _gpu_memory(machine) if uses_gpus else None for key, machine in hosts.items()}
    deadline = time.monotonic() + _RELEASE_S
    while True:
        free = ray_internals.free_resources()
        ray_ids: dict[Node, str] = {}
        for key, machine in hosts.items():
            name = machine["NodeManagerHostname"]
            if any(node.name == name for node in ray_ids):
                name += f" ({key[:6]})"
            has = free.get(key, {})
            ray_ids[Node(name, has.get("CPU", 0), has.get("GPU", 0), memory[key])] = key
        try:
            if count is None:
                return plan(configs, list(ray_ids)), ray_ids
            node = next((node for node in ray_ids if node.gpus >= count), None)
            if node is None:
                most = max((node.gpus for node in ray_ids), default=0)
                raise ConfigError(
                    f"placement_group_size is {count}, but no node has over {most:g} GPUs free."
                )
            part = dataclasses.replace(node, gpus=count)
            return plan(configs, [part], spread=True), {part: ray_ids[node]}
        except ConfigError:
            total = sum(machine["Resources"].get("GPU", 0) for machine in hosts.values())
            if time.monotonic() > deadline or sum(node.gpus for node in ray_ids) == total:
                raise
        time.sleep(0.2)


def _reserve(
    configs: Mapping[str, ToolConfig],
    layout: Plan,
    ray_ids: dict[Node, str],
    count: int | None,
    detached: bool,
) -> tuple[PlacementGroup | None, dict[int, int]]:
    """A bundle per card holds Ray to the plan. Returns the group and each slot's bundle, by `id`."""
    cards = [dataclasses.replace(card, slots=list(card.slots)) for card in layout.cards]
    if count is not None:
        cards += [Card(next(iter(ray_ids)), 1) for _ in range(count - layout.gpus)]
        cards[0].slots += [slot for slot in layout.slots if not slot.gpus]
    if not cards:
        return None, {}
    bundles = [_bundle(configs, card.slots, layout.shares_cpus) for card in cards]
    if count is not None:
        bundles = [bundle | {"GPU": card.capacity} for bundle, card in zip(bundles, cards, strict=True)]
    # Where all cards are alike Ray may choose the nodes, and so move a bundle when its node is lost.
    pinned = count is not None or len({node.gpu_memory_gb for node in ray_ids if node.gpus}) > 1
    group = ray.util.placement_group(
        bundles,
        strategy="PACK",
        lifetime="detached" if detached else None,
        bundle_label_selector=[
            {"ray.io/node-id": ray_ids[card.node]} if pinned else NOT_ON_TRAINERS for card in cards
        ],
    )
    if not group.wait(_RESERVE_S):
        ray.util.remove_placement_group(group)
        raise ConfigError(f"Other work holds the GPUs that this plan needs:\n{layout.describe()}")
    return group, {id(slot): index for index, card in enumerate(cards) for slot in card.slots}


def _bundle(configs: Mapping[str, ToolConfig], slots: list[Slot], shares_cpus: bool) -> dict[str, float]:
    total: dict[str, float] = {}
    for slot in slots:
        needs = {"GPU": _rounded(slot.gpus), "CPU": 0 if shares_cpus else slot.cpus}
        for name, amount in (needs | configs[slot.tool].resources.others()).items():
            total[name] = round(total.get(name, 0) + amount, 4)
    return {name: amount for name, amount in total.items() if amount}


def _gpu_memory(machine: Mapping[str, Any]) -> float | None:
    if GPU_MEMORY_LABEL in machine["Labels"]:
        return float(machine["Labels"][GPU_MEMORY_LABEL])
    if not machine["Resources"].get("GPU"):
        return None
    here = NodeAffinitySchedulingStrategy(machine["NodeID"], soft=False)
    return ray.get(ray.remote(card_memory_gb).options(num_cpus=0, scheduling_strategy=here).remote())


def card_memory_gb() -> float | None:
    """The memory of this machine's smallest NVIDIA card, or None if it cannot be read."""
    command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
        return round(min(map(float, output.split())) / 1024, 1)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
