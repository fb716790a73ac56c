"""`toolshed plan`: replicas and their packing for a step, from the times that a run recorded."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import toolshed
from toolshed.errors import ConfigError, InputError
from toolshed.records import RunFolder
from toolshed.runtime.cluster.planner import Node
from toolshed.runtime.config import ToolConfig, parse_tool_configs
from toolshed.runtime.tool_sets import load_tool_configs
from toolshed.serving.capacity import propose
from toolshed.serving.workload import Workload, read_workload

from ..running.table import render_table

CPUS_PER_GPU = 8
#: A measured peak is raised by this factor, since larger inputs and batches may come.
HEADROOM = 1.1


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    run = RunFolder(args.run)
    try:
        workload = read_workload(run.records())
    except (KeyError, TypeError) as error:
        raise InputError(f"A record in {run.records_path} lacks a call's times ({error!r}).") from None
    configs, peaks = _tools(run, args, workload)
    prompts, rollouts = args.prompts or workload.prompts, args.rollouts or round(workload.rollouts)
    cpus = args.cpus or args.gpus * CPUS_PER_GPU or os.cpu_count() or 1
    sized = {
        tool: config.model_copy(update=_sized_by_peak(config, peaks[tool])) if tool in peaks else config
        for tool, config in configs.items()
    }
    replicas, packing = propose(
        workload, sized, prompts, rollouts, Node("GPUs", cpus, args.gpus, args.gpu_gb)
    )
    present = {tool: max(configs[tool].num_actors, load.workers) for tool, load in workload.tools.items()}
    rows = [
        {
            "tool": tool,
            "replicas_now": present.get(tool, config.num_actors),
            "replicas": replicas[tool],
            "busy_s": workload.busy_s(tool, prompts, rollouts, replicas[tool]) if tool in present else 0.0,
            "gpu_memory_gb": config.gpu_memory_gb or None,
            "memory_from": "peak" if tool in peaks else "settings" if config.gpu_memory_gb else None,
        }
        for tool, config in sized.items()
    ]
    now_s, step_s = (workload.step_s(prompts, rollouts, each) for each in (present, replicas))
    overrides = [f"++tools.{tool}.num_actors={count}" for tool, count in replicas.items()]
    overrides += [f"++tools.{tool}.max_actors=null" for tool, each in configs.items() if each.max_actors]
    for tool in configs.keys() & peaks.keys():
        overrides.append(f"++tools.{tool}.gpu_memory_gb={sized[tool].gpu_memory_gb:g}")
        if configs[tool].resources != sized[tool].resources:
            overrides.append(f"++tools.{tool}.resources.num_gpus=0")
    for tool in workload.unmeasured:
        print(f"A cache answered every call of {tool}, so its time is not counted.", file=sys.stderr)
    if args.json:
        step = {"prompts": prompts, "rollouts": rollouts, "step_s_now": now_s, "step_s": step_s}
        print(
            json.dumps(step | {"tools": rows, "packing": packing.describe(), "overrides": sorted(overrides)})
        )
        return 0
    print(f"A step of {prompts} prompts × {rollouts} rollouts, on {args.gpus} GPUs and {cpus} CPUs:\n")
    print(f"{render_table(rows)}\n\n{packing.describe()}\n")
    print(f"The tools take {step_s:.3g} s of the step, and {now_s:.3g} s with the replicas as they are.")
    if workload.rollouts <= 1 < rollouts:
        print("The run has one rollout a prompt, so this assumes that rollouts share no work.")
    print(f"To use this, add: {' '.join(sorted(overrides))}")
    return 0


def _sized_by_peak(config: ToolConfig, peak_gb: float) -> dict[str, Any]:
    """A share of a card was a guess, which the measure replaces. Several whole cards stay."""
    cards = config.resources.num_gpus if config.resources.num_gpus > 1 else 0
    resources = config.resources.model_copy(update={"num_gpus": cards})
    return {"gpu_memory_gb": round(peak_gb * HEADROOM + 0.05, 1), "resources": resources}


def _tools(
    run: RunFolder, args: argparse.Namespace, workload: Workload
) -> tuple[dict[str, ToolConfig], dict[str, float]]:
    """The tools' settings, and the peak GPU memory of those whose workers have reported one."""
    peaks = dict((run.summary() or {}).get("peak_gpu_memory_gb") or {})
    if args.server:
        status = toolshed.get_toolkit(args.server).get_tool_status()
        tools = {tool: each["tool_config"] for tool, each in status.items()}
        peaks |= {
            tool: each["peak_gpu_memory_gb"] for tool, each in status.items() if each["peak_gpu_memory_gb"]
        }
    else:
        tools = load_tool_configs(args.tools) if args.tools else run.config().get("tools") or {}
    if missing := sorted(workload.tools.keys() - tools.keys()):
        raise ConfigError(
            f"The run called {', '.join(missing)}, whose settings are not known: a trainer's run does not "
            "hold them. Give --server NAME, or --tools with the tool set that it used."
        )
    return parse_tool_configs(tools), peaks


def _between(kind: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least:g} to {most:g}")
        return value

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="toolshed plan", description="Propose replicas for a step.")
    add, count = parser.add_argument, _between(int, 1, 100_000)
    add("run", metavar="RUN", help="a run folder of eval, annotate or a trainer")
    add("--prompts", type=count, metavar="N", help="in a step (default: all of the run's)")
    add("--rollouts", type=count, metavar="N", help="of each prompt (default: as in the run)")
    add("--gpus", type=_between(int, 0, 64), default=0, metavar="N", help="for the tools (default: 0)")
    add(
        "--gpu-gb", type=_between(float, 1, 4096), default=80.0, metavar="GB", help="of one GPU (default: 80)"
    )
    cpus_help = f"for the tools (default: {CPUS_PER_GPU} a GPU, or this machine's)"
    add("--cpus", type=_between(int, 1, 1024), metavar="N", help=cpus_help)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--tools", metavar="SET", help="a tool set's name or file (default: the run's)")
    source.add_argument("--server", metavar="NAME", help="take the tools and their peak GPU memory from it")
    add("--json", action="store_true", help="print JSON")
    return parser
