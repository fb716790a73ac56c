"""`toolshed-launch`: start a toolkit from a JSON config and keep it up."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import toolshed
from toolshed._util.command import guarded, hold


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(_launch, argv)


def _launch(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="toolshed-launch", description="Start a toolkit and keep it up.")
    add = parser.add_argument
    add("--config", required=True, metavar="FILE", help="a JSON or YAML file, or a built-in tool set's name")
    add("--router-name", default="toolshed_router")
    add("--namespace", default="toolshed")
    add("--ray-address", help="default: the Ray on this machine, or else a new one")
    add("--detached", action="store_true", help="return once the tools are ready, and leave them running")
    add("--dashboard", action="store_true", help="serve the web app too, and print its link")
    add("--dashboard-port", type=int, default=7001, metavar="PORT", help="default: 7001; 0 picks a free one")
    add("--placement-group-size", metavar="GPUS", help='pack the tools onto one node: a GPU count or "auto"')
    args = parser.parse_args(argv)

    toolkit = toolshed.start_toolkit(
        toolshed.load_tool_configs(args.config),
        router_name=args.router_name,
        namespace=args.namespace,
        ray_address=args.ray_address,
        detached=args.detached,
        dashboard=args.dashboard,
        dashboard_port=args.dashboard_port,
        placement_group_size=args.placement_group_size,
    )
    ready = f"Toolkit {args.router_name!r} is ready: {', '.join(toolkit.get_active_tools())}."
    if args.detached:
        print(f"{ready} Stop it with: toolshed down {args.router_name}")
        return 0
    with toolkit:
        hold(f"{ready} Ctrl-C stops it.")
    return 0
