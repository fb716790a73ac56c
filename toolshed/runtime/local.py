"""A toolkit whose tools run in this process, without Ray: for tests, debuggers, `replay` and `annotate`."""

from __future__ import annotations

import asyncio
import contextvars
import copy
import dataclasses
import functools
import pickle
import time
import types
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from PIL.Image import Image

from toolshed._util.fingerprints import tool_fingerprints
from toolshed.errors import BadCall, ConfigError, ToolFault, unknown
from toolshed.runtime.config import parse_tool_configs
from toolshed.runtime.episode.episode import Episode
from toolshed.sdk.base import BaseTool
from toolshed.sdk.invoke import invoke
from toolshed.sdk.schema import describe
from toolshed.sdk.sessions import SessionStore
from toolshed.sdk.spec import SESSION, MethodSpec, ToolSpec, schema_hash
from toolshed.sdk.tool_args import checked_args
from toolshed.tool_manifest import get_tool_class
from toolshed.tool_result import ToolResult
from toolshed.values.trusted import Buffer, decode, encode

_CANNOT_ENCODE = (pickle.PicklingError, TypeError, AttributeError)


class _Host:
    """One tool with a thread of its own, as in a worker: its calls run there one at a time."""

    def __init__(
        self, build: Callable[[], BaseTool], import_path: str | None, args: Mapping[str, Any], load_here: bool
    ) -> None:
        self.thread = ThreadPoolExecutor(1, "toolshed-tool")
        self.tool = build() if load_here else self.thread.submit(build).result()
        self.spec, self.sessions = describe(self.tool), SessionStore(self.tool)
        self.import_path = import_path or f"{type(self.tool).__module__}:{type(self.tool).__qualname__}"
        self.args = dict(args)  # as the tool set gives them

    def fingerprints(self) -> dict[str, str]:
        kind = type(self.tool)
        return tool_fingerprints(kind, checked_args(kind, self.args, "args") if self.args else {})


@dataclasses.dataclass
class _Link:
    """What the calls of one episode share."""

    context: Mapping[str, Any]
    id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)


class LocalToolkit:
    """Answers calls as a started toolkit does, from one instance of each tool.

    Arguments are validated, an exception becomes a `tool_error`, and values are copied on the way in and out,
    with large arrays read-only. There are no time-outs, retries, batches or caches.

    Args:
        tools: Instances of tools, or a tool set as `start_toolkit` takes it. Of a tool set's keys, only
            `import_path` and `args` apply.

    Example:
        with LocalToolkit([Ruler()]) as toolkit, toolkit.episode([photo]) as episode:
            assert episode.call("ruler.width", {"image_index": 0}).value == 640
    """

    #: Tells an episode that images need not go into Ray's object store.
    in_process = True
    #: Whether a tool is built on the caller's thread. One that opens an OpenGL context needs its own.
    _load_here = False

    def __init__(self, tools: Mapping[str, Any] | Iterable[BaseTool]) -> None:
        self._hosts: dict[str, _Host] = {}
        self._links: dict[str, _Link] = {}
        self._link: _Link | None = None
        if isinstance(tools, Mapping):
            for key, config in parse_tool_configs(tools).items():
                kind = get_tool_class(key, import_path=config.import_path)
                args = checked_args(kind, config.args, f"tools.{key}.args")
                build = functools.partial(kind, **args)
                try:
                    host = _Host(build, config.import_path, config.args, self._load_here)
                except ConfigError as error:
                    raise ConfigError(f"The tool {key!r} did not load. {error}") from error
                self._add(key, host)
            return
        for tool in [tools] if isinstance(tools, BaseTool | str | type) else tools:
            if not isinstance(tool, BaseTool):
                raise ConfigError(
                    f"LocalToolkit takes instances, as in [MyTool()], or a tool set; got {tool!r}."
                )
            self._add(tool.get_name(), _Host(lambda: tool, None, {}, True))  # noqa: B023 - called at once

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in (*self._hosts, *self.specs):
            raise AttributeError(name if name.startswith("_") else unknown("tool", name, self._hosts))
        methods = self._host(name).spec.methods
        return types.SimpleNamespace(**{m: functools.partial(self.call_tool, name, m) for m in methods})

    def shutdown(self) -> None:
        """Close the sessions that are still open, and end the tools' threads."""
        for link in list(self._links.values()):
            self._with(link).abandon_episode()
        for host in self._hosts.values():
            host.thread.shutdown()

    @functools.cached_property
    def specs(self) -> dict[str, ToolSpec]:
        """Each tool's description, by the name that models call it."""
        return {host.spec.name: host.spec for host in self._hosts.values()}

    def get_active_tools(self) -> list[str]:
        return list(self._hosts)

    def schema_hash(self) -> str:
        with self.episode() as episode:
            return schema_hash(episode.schemas())

    def versions(self) -> dict[str, dict[str, Any]]:
        """As `ToolkitClient.versions`, so that a pipeline can run on this toolkit."""
        return {
            key: {"import_path": host.import_path, "version": str(host.tool.version), "args": host.args}
            | {"fingerprints": host.fingerprints()}
            for key, host in self._hosts.items()
        }

    def episode(self, images: Sequence[Image] | None = None, **options: Any) -> Episode:
        """Begin an episode: one model's calls on one task. `Episode` has the options."""
        return Episode(self, images=images, **options)

    def call_tool(self, tool_name: str, method_name: str, /, *args: Any, **kwargs: Any) -> ToolResult:
        """Call a tool and wait. Every failure is a result with `is_error`, except an unknown tool."""
        return self._submit(tool_name, method_name, args, kwargs).result()

    async def acall_tool(self, tool_name: str, method_name: str, /, *args: Any, **kwargs: Any) -> ToolResult:
        return await asyncio.wrap_future(self._submit(tool_name, method_name, args, kwargs))

    def for_episode(self, context: Mapping[str, Any] | None = None) -> Self:
        """This toolkit for the calls of one episode, whose sessions open with `context`."""
        return self._with(_Link({} if context is None else context))

    def join_episode(self, token: str | None) -> Self:
        """This toolkit for a tool's own calls within an episode, from its `_episode_token`."""
        return self if token is None else self._with(self._links[token])

    def end_episode(self) -> dict[str, Any]:
        """Close the episode's sessions, and give what each `close_session` returned, by tool."""
        for name, closing in self._close_sessions().items():
            if (facts := closing.result()) is not None and self._link:
                self._link.facts[name] = facts
        return dict(self._link.facts) if self._link else {}

    async def aend_episode(self) -> dict[str, Any]:
        return await asyncio.to_thread(self.end_episode)

    def abandon_episode(self) -> None:
        self._close_sessions()

    def _invoke(self, tool: BaseTool, method: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Run one call, in the tool's thread. A subclass may watch it."""
        return invoke(tool, method, arguments)

    def _add(self, key: str, host: _Host) -> None:
        if any(other.spec.name == host.spec.name for other in self._hosts.values()):
            raise ConfigError(f"Two of the tools go by the name {host.spec.name!r}. Keep one of them.")
        self._hosts[key] = host
        if vars(host.tool).get("_toolkit", self) is None:  # the code executor, which would look for a cluster
            vars(host.tool)["_toolkit"] = self

    def _with(self, link: _Link) -> Self:
        toolkit = copy.copy(self)
        toolkit._link = link
        return toolkit

    def _host(self, name: str) -> _Host:
        hosts = {host.spec.name: host for host in self._hosts.values()} | self._hosts
        if name not in hosts:
            raise ConfigError(unknown("tool", name, hosts))
        return hosts[name]

    def _close_sessions(self) -> dict[str, Future[Any]]:
        if self._link is None or self._links.pop(self._link.id, None) is None:
            return {}
        hosts = [host for host in self._hosts.values() if host.spec.has_sessions]
        return {host.spec.name: host.thread.submit(host.sessions.close, self._link.id) for host in hosts}

    def _submit(
        self, tool: str, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Future[ToolResult]:
        host = self._host(tool)
        if self._link is not None:
            self._links[self._link.id] = self._link
        return host.thread.submit(contextvars.copy_context().run, self._answer, host, method, args, kwargs)

    def _answer(self, host: _Host, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> ToolResult:
        started = time.perf_counter()
        try:
            if (method := host.spec.methods.get(name)) is None:
                raise BadCall(unknown("method", name, (each.name for each in host.spec.listed())))
            arguments = self._arguments(host, method, method.bind(args, kwargs))
            result = _sent(self._invoke(host.tool, name, arguments))
        except BadCall as error:
            result = ToolResult(text=str(error), outcome="bad_call")
        except ToolFault as error:
            result = ToolResult(text=str(error), outcome="fault")
        except (Exception, SystemExit) as error:  # it would have ended a worker
            result = ToolResult(text=f"{type(error).__name__}: {error}", outcome="fault")
        result.info = dataclasses.replace(result.info, run_s=time.perf_counter() - started, worker="local")
        return result

    def _arguments(self, host: _Host, method: MethodSpec, given: dict[str, Any]) -> dict[str, Any]:
        try:
            arguments: dict[str, Any] = _copied(given)
        except _CANNOT_ENCODE as error:
            raise BadCall(f"An argument cannot be sent to another process: {error}") from error
        if self._link is None:
            if method.in_session and host.spec.needs_episode:
                raise BadCall(
                    f"{host.spec.name}.{method.name} has a session, so call it in toolkit.episode()."
                )
            return arguments
        if "_episode_token" in method.names:
            arguments["_episode_token"] = self._link.id
        if method.in_session:
            host.sessions.open(self._link.id, self._link.context)
            arguments[SESSION] = host.sessions[self._link.id]
        return arguments


def _sent(result: ToolResult) -> ToolResult:
    """A copy of a result, as a caller gets it from a worker."""
    try:
        value, image, video, variables = _copied((result.value, result.image, result.video, result.variables))
    except _CANNOT_ENCODE as error:
        return ToolResult(text=f"The result cannot be sent: {error}", is_error=True)
    sent = copy.copy(result)
    sent.value, sent.image, sent.video, sent.variables = value, image, video, variables
    sent.text = str(result.text)
    return sent


def _copied(value: Any) -> Any:
    """Large arrays arrive read-only, so one that is both a value and a variable is copied once."""
    data, buffers = encode(value)
    places = [(np.frombuffer(buffer, np.uint8).ctypes.data, len(buffer)) for buffer in buffers]
    copies = {place: _frozen(buffer) for place, buffer in dict(zip(places, buffers, strict=True)).items()}
    return decode(data, (copies[place] for place in places))


def _frozen(buffer: Buffer) -> Buffer:
    """Contents that nobody can change. An earlier result that is passed on has them already."""
    owner: Any = buffer
    while isinstance(owner, memoryview | np.ndarray):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return buffer if type(owner) is bytes else bytes(buffer)
