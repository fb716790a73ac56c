"""The web app's command: `toolshed ui`, or `python -m toolshed.web_ui`."""

from __future__ import annotations

import argparse
import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import toolshed
from toolshed._util.command import guarded, hold
from toolshed.errors import ConfigError, ToolshedError, require

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient

_ROUTER_NAME = "toolshed_router"


def main(argv: list[str], prog: str = "python -m toolshed.web_ui") -> int:
    parser = argparse.ArgumentParser(
        prog=prog,
        description="Open the web app. Without --config or --router-name it uses the default toolkit if that "
        "is running, and else no tools.",
    )
    add = parser.add_argument
    add(
        "--config", metavar="FILE", help="start tools: a JSON or YAML file, or a tool set's name such as demo"
    )
    add(
        "--router-name", help="a running toolkit or a server of `toolshed serve`; with --config, the new name"
    )
    add("--namespace", default="toolshed")
    add("--ray-address", help="where --config starts; default: the Ray on this machine, or else a new one")
    add(
        "--runs",
        nargs="+",
        action="extend",
        type=Path,
        metavar="DIR",
        help="where runs are; default: outputs",
    )
    add("--provider", help="the one that Chat offers first")
    add("--model", help="and its model")
    add("--base-url", metavar="URL", help="and its server")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=int, default=8001, help="default: %(default)s; 0 picks a free one")
    args = parser.parse_args(argv)
    if args.ray_address and not args.config:
        parser.error("--ray-address needs --config")
    if (args.model or args.base_url) and not args.provider:
        parser.error("--model and --base-url need --provider")
    for folder in args.runs or ():
        if not folder.expanduser().is_dir():
            raise ConfigError(f"--runs {folder} is not a folder. Give a run's out=DIR, or a folder of those.")

    require("fastapi", "web")
    from toolshed.web.chat.models import Models
    from toolshed.web.server import WebServer
    from toolshed.web.site import Site

    policy = {"name": args.provider, "model": args.model, "base_url": args.base_url} if args.provider else {}
    Models(policy).offers()  # refuses an unknown provider
    site = Site(runs=args.runs or [Path("outputs")], start_page="runs" if args.runs else None, policy=policy)
    with contextlib.ExitStack() as tools, WebServer(site, args.port, args.host) as server:
        # The port comes first: to learn that it is taken after the models have loaded would waste minutes.
        site.toolkit = _toolkit(args, tools)
        names = ", ".join(site.toolkit.get_active_tools()) if site.toolkit else "none (try --config demo)"
        hold(f"Tools: {names}\n{server.directions()}\nCtrl-C stops it.")
    return 0


def _toolkit(args: argparse.Namespace, owned: contextlib.ExitStack) -> ToolkitClient | None:
    name = args.router_name or _ROUTER_NAME
    if args.config:
        configs = toolshed.load_tool_configs(args.config)
        print(f"Starting {', '.join(configs)}...", flush=True)
        return owned.enter_context(toolshed.start_toolkit(configs, name, args.namespace, args.ray_address))
    if args.router_name:
        return toolshed.get_toolkit(name, args.namespace)
    from toolshed.runtime.cluster import addresses

    if addresses.recall(name, args.namespace):
        try:
            return toolshed.get_toolkit(name, args.namespace)
        except ToolshedError as error:
            print(f"warning: going on without tools. {error}", file=sys.stderr)
    return None


if __name__ == "__main__":
    sys.exit(guarded(main, None))
