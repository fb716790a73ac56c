"""The named actor through which clients find a toolkit's pools. It is off the call path."""

from __future__ import annotations

import os
import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray

from toolshed.errors import StartError
from toolshed.runtime.config import ToolConfig

_RESTART_S = 120.0


@dataclass(frozen=True)
class Listing:
    pools: dict[str, str]  # each tool's config key, and its pool's actor name
    configs: dict[str, ToolConfig]
    group: Any  # the placement group that was made for the toolkit, if any


class Registry:
    """All its state is its constructor's argument, so Ray's restart brings it back whole."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    def listing(self) -> Listing:
        return self._listing

    def pid(self) -> int:
        return os.getpid()


def ask(actor: Any, method: str, *args: Any, timeout: float | None = None) -> Any:
    """Call a method that is safe to repeat, waiting while Ray restarts its actor."""
    deadline = time.monotonic() + _RESTART_S
    while True:
        try:
            reply = getattr(actor, method).remote(*args)  # a Future when the pool is a named server's
            return reply.result(timeout) if isinstance(reply, Future) else ray.get(reply, timeout=timeout)
        except ray.exceptions.ActorUnavailableError as error:
            if time.monotonic() > deadline:
                raise StartError(f"The toolkit does not answer: {error}") from error
        except ray.exceptions.RayActorError as error:
            raise StartError("The toolkit has stopped.") from error
        time.sleep(0.1)


def find_actor(name: str, namespace: str) -> Any | None:
    try:
        return ray.get_actor(name, namespace) if ray.is_initialized() else None
    except ValueError:
        return None


def look_up(router_name: str, namespace: str) -> tuple[Listing, dict[str, Any]]:
    """A toolkit's listing, and its pools by config key."""
    registry = find_actor(router_name, namespace)
    if registry is None:
        raise StartError(
            f"No toolkit named {router_name!r} runs in namespace {namespace!r}. Start one with "
            "start_toolkit, toolshed-launch or toolshed serve, and keep its handle unless it is detached."
        )
    listing: Listing = ask(registry, "listing")
    pools = {tool: find_actor(name, namespace) for tool, name in listing.pools.items()}
    return listing, {tool: pool for tool, pool in pools.items() if pool is not None}
