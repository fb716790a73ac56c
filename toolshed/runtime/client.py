"""Call a running toolkit, from any process and from any number of threads and event loops."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import pickle
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL.Image import Image

from toolshed._compat.router import resolved, router_of
from toolshed._compat.values import ExportedSchema
from toolshed._util.event_loop import run_blocking, spawn, submit
from toolshed.errors import BadCall, ConfigError, ToolFault, unknown
from toolshed.runtime.config import NAMESPACE, ROUTER_NAME
from toolshed.runtime.directory import Directory, Tools
from toolshed.runtime.episode.episode import Episode
from toolshed.runtime.episode_link import EpisodeLink, EpisodeToken
from toolshed.runtime.pool_client import PoolClient
from toolshed.runtime.request import Request
from toolshed.runtime.transport.messages import BATCH, PRIORITIES
from toolshed.sdk.schema import describe_class
from toolshed.sdk.spec import SESSION, MethodSpec, Schema, ToolSpec, schema_hash
from toolshed.sdk.wording import in_trained_order
from toolshed.tool_manifest import get_tool_class, list_available_tools
from toolshed.tool_result import ToolResult
from toolshed.values.trusted import LARGE, decode

_CODE_EXECUTOR = "code_executor"
_EPISODE_TOKEN = "_episode_token"  # the hidden parameter of a method that calls other tools


class ToolkitClient:
    """A toolkit's tools, as `client.<tool>.<method>(...)` or through `call_tool` and `episode`."""

    def __init__(self, router_name: str = ROUTER_NAME, namespace: str = NAMESPACE) -> None:
        self.router_name = router_name
        self.namespace = namespace
        self._priority = BATCH
        self._directory = Directory(router_name, namespace)
        self._link: EpisodeLink | None = None

    @property
    def specs(self) -> dict[str, ToolSpec]:
        """Each tool's description, by the name that models call it. Programs can always use its key."""
        return self._tools.specs

    @property
    def _tools(self) -> Tools:
        return (self._link or self._directory).tools

    @property
    def _pools(self) -> dict[str, PoolClient]:
        return self._tools.pools

    def __reduce__(self) -> tuple[Any, ...]:
        return ToolkitClient, (self.router_name, self.namespace), {"_priority": self._priority}

    def __getattr__(self, tool_name: str) -> _ToolProxy:
        if tool_name.startswith("_"):
            raise AttributeError(tool_name)
        try:
            return _ToolProxy(self, self._key(tool_name))
        except ConfigError as error:
            raise _UnknownTool(error) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._tools.keys]

    def call_tool(self, tool_name: str, method_name: str, /, *args: Any, **kwargs: Any) -> ToolResult:
        """Call a tool and wait. Every failure is a result with `is_error`, except an unknown tool."""
        keys = self._unannounced(tool_name, method_name)
        if keys and self._link and (fault := run_blocking(self._link.announce(keys, self._priority))):
            return fault
        request = self._request(tool_name, method_name, args, kwargs)
        return self._pool(tool_name).call(request) if isinstance(request, Request) else request

    async def acall_tool(self, tool_name: str, method_name: str, /, *args: Any, **kwargs: Any) -> ToolResult:
        """`call_tool` for asyncio. Cancelling it frees the call's place in the queue."""
        if self._link and (keys := self._unannounced(tool_name, method_name)):
            announcing = submit(self._link.announce(keys, self._priority))
            if fault := await asyncio.wrap_future(announcing):
                return fault
        if any(map(_is_slow_to_pack, (*args, *kwargs.values()))):
            request = await asyncio.to_thread(self._request, tool_name, method_name, args, kwargs)
        else:
            request = self._request(tool_name, method_name, args, kwargs)
        return await self._pool(tool_name).acall(request) if isinstance(request, Request) else request

    def episode(self, images: Sequence[Image] | None = None, **options: Any) -> Episode:
        """Begin an episode: one model's calls on one task. `Episode` has the options."""
        return Episode(self, images=images, **options)

    def with_priority(self, priority: str) -> ToolkitClient:
        """This client with calls that are `interactive`, and go first, or `batch`, the default."""
        if priority not in PRIORITIES:
            raise ConfigError(unknown("priority", priority, PRIORITIES))
        return self._copy(_priority=PRIORITIES[priority])

    def for_episode(self, context: Mapping[str, Any] | None = None) -> ToolkitClient:
        """This client for the calls of one episode, as `Episode` uses it.

        Its calls share a session in each tool that has sessions, opened with `context`. It keeps to the
        tools as they are now, if the toolkit is updated. Collecting it abandons the episode.
        """
        link = EpisodeLink(self._directory.tools, {} if context is None else context)
        self._directory.episodes[link.id] = link
        client = self._copy(_link=link)
        weakref.finalize(client, _abandon, self._directory, link).atexit = False
        return client

    def join_episode(self, token: EpisodeToken | None) -> ToolkitClient:
        """This client for calls within another process's episode, from a tool's `_episode_token`."""
        return self if token is None else self._copy(_link=EpisodeLink(self._directory.tools, {}, token))

    def end_episode(self) -> dict[str, Any]:
        """Close the episode's sessions, and give what each `close_session` returned, by tool.

        Raises:
            ToolFault: `close_session` failed, or its session was lost.
        """
        return run_blocking(_end(self._directory, self._link)) if self._link else {}

    async def aend_episode(self) -> dict[str, Any]:
        """`end_episode` for asyncio."""
        return await asyncio.wrap_future(submit(_end(self._directory, self._link))) if self._link else {}

    def abandon_episode(self) -> None:
        """Have the episode's sessions closed, without waiting for that."""
        if self._link:
            _abandon(self._directory, self._link)

    def get_available_tools(self) -> list[str]:
        """The tools' names in their schemas."""
        return [each.spec.name for each in self._tools.loaded.values()]

    def get_active_tools(self) -> list[str]:
        """The tools' keys in the tool set."""
        return list(self._tools.configs)

    def get_tool_status(self) -> dict[str, dict[str, Any]]:
        """Each pool's replicas, queue, timings, cache and outcomes."""
        return {
            key: pool.transport.call_blocking("status", is_quick=True)
            | {"tool_config": self._tools.configs[key].model_dump()}
            for key, pool in self._pools.items()
        }

    def get_per_actor_stats(self, tool_name: str) -> list[dict[str, Any]]:
        """`get_stats()` of each of a tool's workers."""
        found = self._pool(tool_name).transport.call_blocking("worker_stats")
        return [decode(*pickle.loads(stats)) for stats in found]

    def versions(self) -> dict[str, dict[str, Any]]:
        """Each tool's class, version and arguments, and fingerprints of its code and files."""
        return {
            key: {
                "import_path": config.import_path,
                "version": self._tools.loaded[key].version,
                "args": config.args,
                "fingerprints": dict(self._tools.loaded[key].fingerprints),
            }
            for key, config in copy.deepcopy(self._tools.configs).items()
        }

    def get_documentation(self, active_only: bool = True, for_code_execution: bool = True) -> str:
        """The tools' methods as Markdown. Without `active_only`, the other built-in tools' too."""
        specs = dict(self.specs)
        if not active_only:
            built_in = [describe_class(get_tool_class(name)) for name in list_available_tools()]
            specs |= {spec.name: spec for spec in built_in if spec.name not in specs}
        return "\n".join(spec.documentation(for_code_execution) for spec in specs.values())

    def export_openai_schemas(
        self, timeout: float = 30, include_code_executor: bool = False, use_image_by_index: bool = False
    ) -> list[Schema]:
        """The listed methods as OpenAI functions. The client has them already, so `timeout` never passes."""
        schemas = [
            ExportedSchema(schema, self.router_name, self.namespace)
            for name, spec in sorted(self.specs.items())
            if include_code_executor or name != _CODE_EXECUTOR
            for schema in spec.openai_schemas(use_image_by_index)
        ]
        return in_trained_order(schemas, self.specs.values())

    def schema_hash(self) -> str:
        """A hash of the schemas that an episode shows to its model."""
        return schema_hash(self.export_openai_schemas(include_code_executor=True, use_image_by_index=True))

    def _copy(self, **changes: Any) -> ToolkitClient:
        client = ToolkitClient.__new__(ToolkitClient)
        vars(client).update(vars(self), **changes, _keeps_alive=self)
        return client

    def _unannounced(self, tool_name: str, method_name: str) -> list[str]:
        """The tools in which a call may need a session, and whose pools do not know the episode yet."""
        if self._link is None:
            return []
        loaded, key = self._tools.loaded, self._key(tool_name)
        if (method := loaded[key].spec.methods.get(method_name)) is None:
            return []
        keys = [key] if method.in_session else []
        if _EPISODE_TOKEN in method.names:
            keys = [key for key, each in loaded.items() if each.spec.has_sessions]
        return [key for key in keys if not self._link.is_known_to(key)]

    def _key(self, tool_name: str) -> str:
        if tool_name not in self._tools.keys:
            raise ConfigError(unknown("tool", tool_name, self._tools.keys))
        return self._tools.keys[tool_name]

    def _pool(self, tool_name: str) -> PoolClient:
        return self._pools[self._key(tool_name)]

    def _request(
        self, tool_name: str, method_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Request | ToolResult:
        key, link = self._key(tool_name), self._link
        loaded = self._tools.loaded[key]
        spec = loaded.spec
        try:
            if method_name not in spec.methods:
                raise BadCall(unknown("method", method_name, (method.name for method in spec.listed())))
            method = spec.methods[method_name]
            arguments = {name: resolved(value) for name, value in method.bind(args, kwargs).items()}
            if method.in_session:
                _check_session_call(spec, method, arguments, link)
            if link is None:
                return Request(method, arguments, self._priority)
            if _EPISODE_TOKEN in method.names:
                arguments[_EPISODE_TOKEN] = link.token()
            request = Request(method, arguments, self._priority)
            request.bind_to_episode(link.id if method.in_session else "", link.used, key, loaded.revision)
            return request
        except BadCall as error:
            return ToolResult(text=str(error), outcome="bad_call")
        except ToolFault as error:
            return ToolResult(text=str(error), outcome="fault")


class _UnknownTool(ConfigError, AttributeError):
    """A `ValueError` as for `call_tool`, which `hasattr` also understands."""


class _ToolProxy:
    def __init__(self, client: ToolkitClient, key: str) -> None:
        self._client = client
        self._key = key

    @property
    def _router_actor(self) -> Any:
        return router_of(self._client)

    def __getattr__(self, method_name: str) -> Callable[..., ToolResult]:
        if method_name.startswith("_"):
            raise AttributeError(method_name)
        return functools.partial(self._client.call_tool, self._key, method_name)

    def __dir__(self) -> list[str]:
        return list(self._client._tools.loaded[self._key].spec.methods)


def _check_session_call(
    tool: ToolSpec, method: MethodSpec, arguments: Mapping[str, Any], link: EpisodeLink | None
) -> None:
    if SESSION in arguments:
        raise BadCall(f"{SESSION} cannot be given. It is what the tool's open_session returns.")
    if link is None and tool.needs_episode:
        raise BadCall(
            f"{tool.name}.{method.name} keeps its state for one episode, so call it in one: "
            f"`with toolkit.episode(context=...) as episode: episode.call('{tool.name}.{method.name}', ...)`."
        )


async def _end(directory: Directory, link: EpisodeLink) -> dict[str, Any]:
    try:
        return await link.end()
    finally:
        if link.is_owner:
            directory.episodes.pop(link.id, None)


def _abandon(directory: Directory, link: EpisodeLink) -> None:
    """The garbage collector may run this in any thread, so it takes no lock."""

    async def end() -> None:
        with contextlib.suppress(ToolFault):
            await _end(directory, link)

    if link.is_owner and not link.has_ended:
        link.has_ended = True
        if link.announced:
            directory.loop.call_soon_threadsafe(spawn, end())
        else:
            directory.episodes.pop(link.id, None)


def _is_slow_to_pack(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.nbytes >= LARGE
    return isinstance(value, Image) and value.width * value.height >= LARGE
