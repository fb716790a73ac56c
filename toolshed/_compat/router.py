"""The original's router actor, for programs that write `ray.get(handle.call_tool.remote(...))`.

Calls here need no router. One is started on the first `.remote`, and passes calls on as any client does.
"""

from __future__ import annotations

import functools
from typing import Any

import ray


class _Router:
    def __init__(self, client: Any) -> None:
        self._client = client

    def call_tool(self, tool_name: str, method_name: str, *args: Any, **kwargs: Any) -> Any:
        return self._client.call_tool(tool_name, method_name, *args, **kwargs)

    def get_available_tools(self) -> Any:
        return self._client.get_available_tools()

    def get_active_tools(self) -> Any:
        return self._client.get_active_tools()

    def get_tool_status(self) -> Any:
        return self._client.get_tool_status()

    def get_per_actor_stats(self, tool_name: str) -> Any:
        return self._client.get_per_actor_stats(tool_name)


def router_of(client: Any) -> Any:
    """The client's router actor, which ends with it."""
    if "_router" not in vars(client):
        options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": 256}
        client._router = ray.remote(_Router).options(**options).remote(client)
    return client._router


class _AlsoRemote:
    """A method that also has `.remote`. It is made anew on each use, so no cycle keeps a toolkit alive."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, client: Any, owner: Any = None) -> Any:
        if client is None:
            return self._method
        bound = functools.partial(self._method, client)
        name = self._method.__name__
        vars(bound)["remote"] = lambda *args, **named: getattr(router_of(client), name).remote(*args, **named)
        return bound


def add_remote_methods(handle_class: type) -> None:
    for name in vars(_Router):
        if not name.startswith("_"):
            setattr(handle_class, name, _AlsoRemote(getattr(handle_class, name)))


def resolved(argument: Any) -> Any:
    """The value behind a reference from `ray.put`, or the argument itself."""
    return ray.get(argument) if isinstance(argument, ray.ObjectRef) else argument
