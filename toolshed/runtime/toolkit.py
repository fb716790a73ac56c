"""The starter's handle of a toolkit, and finding or stopping a toolkit by its name."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from typing import Any

import ray

from toolshed._compat.router import add_remote_methods
from toolshed.errors import ConfigError, StartError
from toolshed.runtime import updates
from toolshed.runtime.client import ToolkitClient
from toolshed.runtime.cluster import addresses
from toolshed.runtime.cluster import connection as cluster
from toolshed.runtime.config import NAMESPACE, ROUTER_NAME, parse_tool_configs
from toolshed.runtime.deployment import Deployment
from toolshed.runtime.registry import find_actor, look_up

DASHBOARD_SUFFIX = "/dashboard"  # of its actor's name


class Toolkit(ToolkitClient):
    """The client that `start_toolkit` returns. Unless detached, the toolkit stops when this is collected."""

    def __init__(self, router_name: str, namespace: str, deployment: Deployment, detached: bool) -> None:
        super().__init__(router_name, namespace)
        self._deployment = deployment
        self._updating = threading.Lock()
        if not detached:
            weakref.finalize(self, deployment.stop)

    def update(self, tool_configs: Mapping[str, Any], drain_s: float = 900.0) -> updates.Changes:
        """Add, remove, rescale and reload tools, so that the toolkit has this tool set. No call is lost.

        A tool is reloaded if its arguments, environment or resources differ, or its code or weights have
        changed on disk. This returns once the new workers serve. Other clients follow within seconds.

        Args:
            tool_configs: The whole new tool set.
            drain_s: How long open episodes may go on with the tools that they began with. After that their
                calls of a changed tool are faults.

        Raises:
            ConfigError: A setting is wrong, or there is no room. Nothing was changed.
            StartError: A tool did not load, and stays as it was. The other changes were made.
        """
        configs = parse_tool_configs(tool_configs)
        if not configs:
            raise ConfigError("The tool set is empty. To stop the toolkit, shut it down.")
        with self._updating:
            if self._deployment.registry is None:
                raise StartError("The toolkit has stopped.")
            try:
                return updates.update(self._deployment, configs, drain_s)
            finally:
                self._directory.refresh()

    def shutdown(self) -> None:
        self._deployment.stop()

    def __enter__(self) -> Toolkit:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()


add_remote_methods(Toolkit)


def get_toolkit(router_name: str = ROUTER_NAME, namespace: str = NAMESPACE) -> ToolkitClient:
    """A client of a toolkit that this or another process has started."""
    return ToolkitClient(router_name, namespace)


def shutdown_toolkit(router_name: str = ROUTER_NAME, namespace: str = NAMESPACE) -> bool:
    """Stop a toolkit, whichever process started it, and say whether it was running."""
    try:
        if not ray.is_initialized():
            cluster.connect(addresses.recall(router_name, namespace), may_start=False)
        listing, pools = look_up(router_name, namespace)
    except StartError:
        return False
    deployment = Deployment(router_name, namespace, listing.group)
    deployment.pools = [pool.actor for pool in pools.values()]
    deployment.state_key = listing.state_key
    deployment.registry = find_actor(router_name, namespace)
    deployment.dashboard = find_actor(router_name + DASHBOARD_SUFFIX, namespace)
    deployment.stop()
    return True
