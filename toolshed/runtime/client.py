"""Call a running toolkit, from any process and from any number of threads and event loops."""

from __future__ import annotations

import asyncio
import copy
import functools
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL.Image import Image

from toolshed.errors import BadCall, ConfigError, StartError, ToolFault, unknown
from toolshed.runtime.config import NAMESPACE, ROUTER_NAME
from toolshed.runtime.discovery import locate
from toolshed.runtime.episode.episode import Episode
from toolshed.runtime.pool_client import PoolClient
from toolshed.runtime.request import Request
from toolshed.runtime.transport.base import Transport
from toolshed.runtime.transport.messages import BATCH, PRIORITIES, Broken, Loaded
from toolshed.sdk.schema import describe_class
from toolshed.sdk.spec import Schema, ToolSpec, schema_hash
from toolshed.tool_manifest import get_tool_class, list_available_tools
from toolshed.tool_result import ToolResult
from toolshed.values.trusted import LARGE, decode

_CODE_EXECUTOR = "code_executor"


class ToolkitClient:
    """A toolkit's tools, as `client.<tool>.<method>(...)` or through `call_tool` and `episode`."""

    def __init__(self, router_name: str = ROUTER_NAME, namespace: str = NAMESPACE) -> None:
        self.router_name = router_name
        self.namespace = namespace
        self._priority = BATCH
        listing, pools = locate(router_name, namespace, may_join=True)
        self._configs = listing.configs
        self._loaded = {key: _described(key, pools.get(key)) for key in listing.pools}
        self._pools = {
            key: PoolClient(key, pool, functools.partial(_find_pool, router_name, namespace, key))
            for key, pool in pools.items()
        }
        self._keys = {each.spec.name: key for key, each in self._loaded.items()} | {key: key for key in pools}

    @functools.cached_property
    def specs(self) -> dict[str, ToolSpec]:
        """Each tool's description, by the name that models call it. Programs can always use its key."""
        for key, each in self._loaded.items():
            if (other := self._keys[each.spec.name]) != key:
                raise ConfigError(
                    f"A model cannot tell {key!r} from {other!r}: both go by {each.spec.name!r}. Keep one of "
                    "them, or put them in separate toolkits."
                )
        return {each.spec.name: each.spec for each in self._loaded.values()}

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
        return [*super().__dir__(), *self._keys]

    def call_tool(self, tool_name: str, method_name: str, /, *args: Any, **kwargs: Any) -> ToolResult:
        """Call a tool and wait. Every failure is a result with `is_error`, except an unknown tool."""
        request = self._request(tool_name, method_name, args, kwargs)
        return self._pool(tool_name).call(request) if isinstance(request, Request) else request

    async def acall_tool(self, tool_name: str, method_name: str, /, *args: Any, **kwargs: Any) -> ToolResult:
        """`call_tool` for asyncio. Cancelling it frees the call's place in the queue."""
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
        client = ToolkitClient.__new__(ToolkitClient)
        vars(client).update(vars(self), _priority=PRIORITIES[priority], _keeps_alive=self)
        return client

    def get_available_tools(self) -> list[str]:
        """The tools' names in their schemas."""
        return [each.spec.name for each in self._loaded.values()]

    def get_active_tools(self) -> list[str]:
        """The tools' keys in the tool set."""
        return list(self._configs)

    def get_tool_status(self) -> dict[str, dict[str, Any]]:
        """Each pool's replicas, queue, timings, cache and outcomes."""
        return {
            key: pool.transport.call_blocking("status") | {"tool_config": self._configs[key].model_dump()}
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
                "version": self._loaded[key].version,
                "args": config.args,
                "fingerprints": dict(self._loaded[key].fingerprints),
            }
            for key, config in copy.deepcopy(self._configs).items()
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
        return [
            schema
            for name, spec in sorted(self.specs.items())
            if include_code_executor or name != _CODE_EXECUTOR
            for schema in spec.openai_schemas(use_image_by_index)
        ]

    def schema_hash(self) -> str:
        """A hash of the schemas that an episode shows to its model."""
        return schema_hash(self.export_openai_schemas(include_code_executor=True, use_image_by_index=True))

    def _key(self, tool_name: str) -> str:
        if tool_name not in self._keys:
            raise ConfigError(unknown("tool", tool_name, self._keys))
        return self._keys[tool_name]

    def _pool(self, tool_name: str) -> PoolClient:
        return self._pools[self._key(tool_name)]

    def _request(
        self, tool_name: str, method_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Request | ToolResult:
        spec = self._loaded[self._key(tool_name)].spec
        try:
            if method_name not in spec.methods:
                raise BadCall(unknown("method", method_name, (method.name for method in spec.listed())))
            method = spec.methods[method_name]
            return Request(method, method.bind(args, kwargs), self._priority)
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

    def __getattr__(self, method_name: str) -> Callable[..., ToolResult]:
        if method_name.startswith("_"):
            raise AttributeError(method_name)
        return functools.partial(self._client.call_tool, self._key, method_name)

    def __dir__(self) -> list[str]:
        return list(self._client._loaded[self._key].spec.methods)


def _is_slow_to_pack(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.nbytes >= LARGE
    return isinstance(value, Image) and value.width * value.height >= LARGE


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
