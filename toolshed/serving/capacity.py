"""How many replicas each tool should have, for a step of a given size on given hardware."""

from __future__ import annotations

from collections.abc import Mapping

from toolshed.errors import ConfigError
from toolshed.runtime.cluster.planner import Node, Plan, plan
from toolshed.runtime.config import ToolConfig
from toolshed.serving.workload import Workload


def propose(
    workload: Workload, configs: Mapping[str, ToolConfig], prompts: int, rollouts: int, node: Node
) -> tuple[dict[str, int], Plan]:
    """Each tool's replicas and their packing. Raises `ConfigError` if not even one of each fits the GPUs.

    The busiest tool gets more replicas until they do not fit or do not help. Each takes a CPU at least.
    """

    def packed(replicas: Mapping[str, int]) -> Plan:
        changes = {tool: {"num_actors": count, "max_actors": None} for tool, count in replicas.items()}
        return plan({tool: each.model_copy(update=changes[tool]) for tool, each in configs.items()}, [node])

    def busy_s(tool: str, count: int) -> float:
        return workload.busy_s(tool, prompts, rollouts, count)

    replicas = dict.fromkeys(configs, 1)
    packing = packed(replicas)
    best = replicas, packing
    while True:
        tool = max(workload.tools, key=lambda each: busy_s(each, replicas[each]) + workload.elsewhere_s[each])
        replicas = replicas | {tool: replicas[tool] + 1}
        cpus = sum(count * max(1.0, configs[each].resources.num_cpus) for each, count in replicas.items())
        if cpus > node.cpus or replicas[tool] > prompts * rollouts:
            return best
        try:
            packing = packed(replicas)
        except ConfigError:
            return best
        if workload.step_s(prompts, rollouts, replicas) < workload.step_s(prompts, rollouts, best[0]):
            best = replicas, packing
