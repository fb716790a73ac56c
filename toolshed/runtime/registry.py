"""The named actor through which clients find a toolkit's pools. It is off the call path."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import ray

from toolshed.errors import StartError
from toolshed.runtime.cluster import ray_internals
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.transport.base import RayTransport
from toolshed.runtime.transport.to_pool import PoolTransport


@dataclass(frozen=True)
class Listing:
    pools: dict[str, str]  # each tool's config key, and its pool's actor name
    configs: dict[str, ToolConfig]
    group: Any  # the placement groups that were made for the toolkit; the first release sent one or None
    protocol: int = 1  # the starter's `PROTOCOL`; the first release did not send one
    id: str = ""  # it changes with each update
    state_key: str = ""  # under which the toolkit's actors save what must outlast their restarts


class Registry:
    """Ray restarts it with its first listing, so it saves any later one."""

    def __init__(self, listing: Listing) -> None:
        self._key = f"{listing.state_key}/listing"
        self._listing: Listing = ray_internals.recall(self._key) or listing

    def replace(self, listing: Listing) -> None:
        ray_internals.remember(self._key, listing)
        self._listing = listing

    def listing(self) -> Listing:
        return self._listing

    def pid(self) -> int:
        return os.getpid()


def find_actor(name: str, namespace: str) -> Any | None:
    try:
        return ray.get_actor(name, namespace) if ray.is_initialized() else None
    except ValueError:
        return None


def look_up(router_name: str, namespace: str) -> tuple[Listing, dict[str, PoolTransport]]:
    """A toolkit's listing, and a transport to each of its pools by config key."""
    registry = find_actor(router_name, namespace)
    if registry is None:
        raise StartError(
            f"No toolkit named {router_name!r} runs in namespace {namespace!r}. Start one with "
            "start_toolkit, toolshed-launch or toolshed serve, and keep its handle unless it is detached."
        )
    listing: Listing = RayTransport(registry).call_blocking("listing", is_quick=True)
    pools = {tool: find_actor(name, namespace) for tool, name in listing.pools.items()}
    return listing, {tool: PoolTransport(pool) for tool, pool in pools.items() if pool is not None}
