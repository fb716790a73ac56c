"""`start_toolkit`, which stands above both the runtime and the web app because it can start both."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ray.util.placement_group import PlacementGroup

from toolshed.errors import ConfigError, StartError
from toolshed.runtime.cluster import connection as cluster
from toolshed.runtime.cluster.placement import on_callers_node, place
from toolshed.runtime.config import NAMESPACE, ROUTER_NAME, parse_tool_configs
from toolshed.runtime.deployment import Deployment
from toolshed.runtime.envs.environments import runtime_env
from toolshed.runtime.registry import find_actor
from toolshed.runtime.toolkit import DASHBOARD_SUFFIX, Toolkit


def start_toolkit(
    tool_configs: Mapping[str, Any],
    router_name: str = ROUTER_NAME,
    namespace: str = NAMESPACE,
    ray_address: str | None = None,
    detached: bool = False,
    dashboard: bool = False,
    dashboard_port: int = 7001,
    placement_group: PlacementGroup | None = None,
    placement_group_size: int | str | None = None,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Toolkit:
    """Start a pool for each tool, and return once all have loaded.

    Args:
        tool_configs: Each tool's name and settings.
        router_name: The name that other processes find the toolkit by.
        namespace: The Ray namespace of that name.
        ray_address: The cluster to use. None joins one on this machine or starts a private one, and
            `local` always starts one. It is ignored when this process is connected already.
        detached: Keep the toolkit up after this process ends, until `shutdown_toolkit`.
        dashboard: Serve the web app for as long as the toolkit runs, and print its link.
        dashboard_port: The app's port on loopback; 0 picks a free one.
        placement_group: A placement group of your own to run the workers in.
        placement_group_size: A number of GPUs to reserve on one node, or `auto` for what the tools need.
        cache_dir: A disk cache for the tools that name none of their own.
    """
    configs = parse_tool_configs(tool_configs)
    if not configs:
        raise ConfigError("The tool set is empty. Name at least one tool, such as {'calculator': {}}.")
    environments = {name: runtime_env(name, config) for name, config in configs.items()}
    cluster.connect(ray_address)
    if find_actor(router_name, namespace) is not None:
        raise StartError(
            f"A toolkit named {router_name!r} already runs in namespace {namespace!r}. Use it with "
            "get_toolkit, stop it with shutdown_toolkit, or choose another router_name."
        )
    app = None
    if dashboard:
        from toolshed.web.dashboard.host import DashboardPlan

        app = DashboardPlan(dashboard_port)
    placement = place(configs, placement_group, placement_group_size, detached)
    is_confined = placement_group is not None or placement_group_size not in (None, "auto")
    deployment = Deployment(router_name, namespace, placement.group, is_confined)
    options = {"namespace": namespace, "num_cpus": 0, "max_restarts": -1, **on_callers_node()}
    options |= {"lifetime": "detached" if detached else None, "enable_task_events": False}
    try:
        deployment.start(configs, environments, placement, options, cache_dir)
        if app is not None:
            options |= {"name": router_name + DASHBOARD_SUFFIX}
            deployment.dashboard = app.start(router_name, namespace, options)
        return Toolkit(router_name, namespace, deployment, detached)
    except BaseException:
        deployment.stop()
        raise
