"""`toolshed-launch`: start a toolkit from a JSON config and keep it up."""

from __future__ import annotations

import argparse
import signal
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import toolshed
from toolshed.errors import ConfigError, unknown

from .cli import guarded


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(_launch, argv)


def load_tools(config: str) -> dict[str, Any]:
    """The tool configs in a file, or those of the built-in set of that name."""
    from .compose import Composer
    from .config_file import read_tool_configs

    path = Path(config).expanduser()
    if path.exists() and not path.is_dir():
        return read_tool_configs(path)
    composer = Composer("config")
    sets = composer.options("tools")
    # The original's shipped files, such as configs/vision_full.json, are built-in sets here.
    name = path.stem if path.parent.name == "configs" and path.suffix == ".json" else config
    if name not in sets:
        raise ConfigError(f"There is no file {path}. " + unknown("tool set", name, sets))
    if name != config:
        print(f"There is no file {path}; using the built-in tool set {name}.")
    return dict(composer.compose([f"tools={name}"])["tools"])


def _launch(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="toolshed-launch", description="Start a toolkit and keep it up.")
    add = parser.add_argument
    add("--config", required=True, metavar="FILE", help="a JSON or YAML file, or a built-in tool set's name")
    add("--router-name", default="toolshed_router")
    add("--namespace", default="toolshed")
    add("--ray-address", help="default: the Ray on this machine, or else a new one")
    add("--detached", action="store_true", help="return once the tools are ready, and leave them running")
    add("--placement-group-size", metavar="GPUS", help='pack the tools onto one node: a GPU count or "auto"')
    args = parser.parse_args(argv)

    toolkit = toolshed.start_toolkit(
        load_tools(args.config),
        router_name=args.router_name,
        namespace=args.namespace,
        ray_address=args.ray_address,
        detached=args.detached,
        placement_group_size=args.placement_group_size,
    )
    ready = f"Toolkit {args.router_name!r} is ready: {', '.join(toolkit.get_active_tools())}."
    if args.detached:
        print(f"{ready} Stop it with: toolshed down {args.router_name}")
        return 0
    stop = threading.Event()
    with toolkit:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda *_: stop.set())
        print(f"{ready} Ctrl-C stops it.", flush=True)
        stop.wait()
    return 0
