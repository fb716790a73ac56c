"""A client's knowledge of its toolkit's tools, and the heartbeats by which the pools know that it lives."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import threading
import uuid
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from toolshed._util.event_loop import background_loop, spawn
from toolshed.errors import ConfigError, StartError, ToolshedError
from toolshed.runtime.config import ToolConfig
from toolshed.runtime.discovery import locate
from toolshed.runtime.pool_client import PoolClient
from toolshed.runtime.transport.base import RayTransport, Stopped, Transport
from toolshed.runtime.transport.messages import HEARTBEAT_S, Broken, Heartbeat, Loaded
from toolshed.sdk.spec import ToolSpec

_GRACE_S = 10.0  # how much longer than its tool's time-out a pool may be silent
_exiting = threading.Event()


@dataclass(frozen=True)
class Tools:
    """A toolkit's tools at one time, each by its key in the tool set."""

    listing_id: str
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
        self._stopped: set[Transport] = set()
        self._pools: dict[str, PoolClient] = {}  # by actor name
        self._refreshing = threading.Lock()
        self.episodes: dict[str, OpenEpisode] = {}  # by id
        self.tools = self._look_up(may_join=True)
        atexit.unregister(_exiting.set)
        atexit.register(_exiting.set)  # after Ray's own handler, so that it runs before that
        self.loop = background_loop()
        self.loop.call_soon_threadsafe(spawn, _keep_beating(weakref.ref(self)))

    @property
    def beat_s(self) -> float:
        return min([HEARTBEAT_S, *(config.sessions.lease / 5 for config in self.tools.configs.values())])

    def refresh(self) -> None:
        """Look the tools up again, after an update. If that fails, the next heartbeat has it tried again."""
        with self._refreshing, contextlib.suppress(ToolshedError):
            self.tools = self._look_up(may_join=False)

    def beat(self, elapsed: float) -> None:
        """Send a heartbeat to each pool that is in use, and check that it is alive itself."""
        episodes = list(self.episodes.items())
        in_use = {id(tools): tools for tools in (*(each.tools for _, each in episodes), self.tools)}.values()
        for pool, (key, config) in _pools_of(in_use).items():
            pool.watch(elapsed, config.timeout + _GRACE_S)
            if pool not in self._beating and pool.transport not in self._stopped:
                sessions = [name for name, episode in episodes if key in episode.announced]
                used = {episode.used[key] for _, episode in episodes if key in episode.used}
                offered = {tools.loaded[key].revision for tools in in_use if key in tools.loaded}
                self._beating.add(pool)
                spawn(self._send(pool, Heartbeat(self._id, sessions, used, offered)))

    def _look_up(self, may_join: bool) -> Tools:
        listing, transports = locate(*self._name, may_join=may_join)
        loaded = {key: _described(key, transports.get(key)) for key in listing.pools}
        self._pools = {
            name: self._pools.get(name)
            or PoolClient(key, transports[key], functools.partial(_find_pool, *self._name, key))
            for key, name in listing.pools.items()
        }
        return Tools(
            listing.id, listing.configs, loaded, {key: self._pools[listing.pools[key]] for key in loaded}
        )

    async def _send(self, pool: PoolClient, heartbeat: Heartbeat) -> None:
        transport = pool.transport
        try:
            listing_id = await transport.heartbeat(heartbeat)
        except Exception as error:  # a call finds out what is wrong, and says so
            if isinstance(error, Stopped) and isinstance(transport, RayTransport):
                self._stopped.add(transport)
        else:
            pool.silent_s = 0.0
            is_listed = pool in self.tools.pools.values()
            if is_listed and listing_id != self.tools.listing_id and not self._refreshing.locked():
                threading.Thread(target=self.refresh, name="toolshed-refresh", daemon=True).start()
        finally:
            self._beating.discard(pool)


def _pools_of(in_use: Iterable[Tools]) -> dict[PoolClient, tuple[str, ToolConfig]]:
    return {pool: (key, tools.configs[key]) for tools in in_use for key, pool in tools.pools.items()}


async def _keep_beating(reference: weakref.ref[Directory]) -> None:
    pause = 0.0  # and not the time that has passed: if this process was paused, the pools were not silent
    while not _exiting.is_set() and (directory := reference()) is not None:
        if pause:
            directory.beat(pause)
        pause = directory.beat_s
        del directory
        await asyncio.sleep(pause)


def _described(key: str, pool: Transport | None) -> Loaded:
    loaded: Loaded | Broken | None = Broken("Its pool has stopped.") if pool is None else None
    while pool is not None and loaded is None:
        loaded = pool.call_blocking("describe_soon", is_quick=True)
    assert loaded is not None
    if isinstance(loaded, Broken):
        raise StartError(f"The tool {key!r} is down.\n{loaded.cause}")
    return loaded


def _find_pool(router_name: str, namespace: str, key: str) -> Transport:
    _, pools = locate(router_name, namespace)
    if key not in pools:
        raise StartError(f"The toolkit {router_name!r} no longer has the tool {key!r}.")
    return pools[key]
