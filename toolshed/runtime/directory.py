"""A client's knowledge of its toolkit's tools, and the heartbeats by which the pools know that it lives."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import threading
import uuid
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from toolshed._util.event_loop import background_loop, spawn
from toolshed.errors import ConfigError, StartError
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.discovery import locate
from toolshed.runtime.pool_client import PoolClient
from toolshed.runtime.transport.base import Transport
from toolshed.runtime.transport.messages import HEARTBEAT_S, Broken, Heartbeat, Loaded
from toolshed.sdk.spec import ToolSpec

_exiting = threading.Event()


@dataclass(frozen=True)
class Tools:
    """A toolkit's tools at one time, each by its key in the tool set."""

    configs: dict[str, ToolConfig]
    loaded: dict[str, Loaded]
    pools: dict[str, PoolClient]

    @functools.cached_property
    def keys(self) -> dict[str, str]:
        """The key for each name that a tool may be called by."""
        return {each.spec.name: key for key, each in self.loaded.items()} | {key: key for key in self.pools}

    @functools.cached_property
    def specs(self) -> dict[str, ToolSpec]:
        for key, each in self.loaded.items():
            if (other := self.keys[each.spec.name]) != key:
                raise ConfigError(
                    f"A model cannot tell {key!r} from {other!r}: both go by {each.spec.name!r}. Keep one of "
                    "them, or put them in separate toolkits."
                )
        return {each.spec.name: each.spec for each in self.loaded.values()}


class OpenEpisode(Protocol):
    @property
    def tools(self) -> Tools: ...

    @property
    def used(self) -> Mapping[str, str]: ...

    @property
    def announced(self) -> Mapping[str, object]: ...


class Directory:
    """Shared by a client and the clients that are made from it. Its heartbeats end when it is collected."""

    def __init__(self, router_name: str, namespace: str) -> None:
        self._name = router_name, namespace
        self._id = uuid.uuid4().hex
        self._beating: set[PoolClient] = set()  # the pools that have not answered the last heartbeat
        self.episodes: dict[str, OpenEpisode] = {}  # by id
        listing, pools = locate(router_name, namespace, may_join=True)
        self.tools = Tools(
            listing.configs,
            {key: _described(key, pools.get(key)) for key in listing.pools},
            {
                key: PoolClient(key, pool, functools.partial(_find_pool, router_name, namespace, key))
                for key, pool in pools.items()
            },
        )
        atexit.register(_exiting.set)  # after Ray's own handler, so that it runs before that
        self.loop = background_loop()
        self.loop.call_soon_threadsafe(spawn, _keep_beating(weakref.ref(self)))

    def beat(self) -> float:
        """Send each pool a heartbeat, and say in how many seconds the next is due."""
        episodes = list(self.episodes.items())
        for key, pool in self.tools.pools.items():
            sessions = [name for name, episode in episodes if key in episode.announced]
            if sessions and pool not in self._beating:
                self._beating.add(pool)
                spawn(self._send(pool, Heartbeat(self._id, sessions)))
        return min(HEARTBEAT_S, *(config.sessions.lease / 5 for config in self.tools.configs.values()))

    async def _send(self, pool: PoolClient, heartbeat: Heartbeat) -> None:
        with contextlib.suppress(Exception):  # a call finds out what is wrong, and says so
            await pool.transport.heartbeat(heartbeat)
        self._beating.discard(pool)


async def _keep_beating(reference: weakref.ref[Directory]) -> None:
    while not _exiting.is_set() and (directory := reference()) is not None:
        pause = directory.beat()
        del directory
        await asyncio.sleep(pause)


def _described(key: str, pool: Transport | None) -> Loaded:
    loaded: Loaded | Broken = pool.call_blocking("describe") if pool else Broken("Its pool has stopped.")
    if isinstance(loaded, Broken):
        raise StartError(f"The tool {key!r} is down.\n{loaded.cause}")
    return loaded


def _find_pool(router_name: str, namespace: str, key: str) -> Transport:
    _, pools = locate(router_name, namespace)
    if key not in pools:
        raise StartError(f"The toolkit {router_name!r} no longer has the tool {key!r}.")
    return pools[key]
