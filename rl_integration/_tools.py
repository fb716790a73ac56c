"""The functions that a trainer's model is offered, and the one connection to them."""

from __future__ import annotations

import functools
import logging
import os
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from PIL.Image import Image

from toolshed.agent import Message, hermes
from toolshed.agent.rollout import run_call
from toolshed.errors import ConfigError, ToolFault, unknown
from toolshed.runtime.episode.protocol import EpisodeLike
from toolshed.runtime.episode.retry import Retries
from toolshed.sdk.names import dotted
from toolshed.sdk.spec import Schema
from toolshed.tool_result import ToolResult
from toolshed.tools_yaml import CODE_FUNCTION, Place

if TYPE_CHECKING:
    from toolshed import ToolkitClient
    from toolshed.sdk.base import BaseTool
    from toolshed.serving.http_client import RemoteToolkit

log = logging.getLogger(__name__)
_connecting = threading.Lock()


def connect(place: Place) -> ToolkitClient | RemoteToolkit:
    """This process's client. Only the first call blocks."""
    with _connecting:
        return _connect(place, os.getpid())


@functools.cache
def _connect(place: Place, process_id: int) -> ToolkitClient | RemoteToolkit:
    """`process_id` is part of the cache's key, so that a forked process makes a client of its own."""
    if place.url:
        from toolshed.serving.http_client import RemoteToolkit

        return RemoteToolkit(place.url, token_file=place.token_file)
    from toolshed import get_toolkit

    return get_toolkit(place.router_name, place.namespace)


class Tools:
    """A toolkit as a `tools.yaml` presents it. A function that the toolkit lacks is refused here.

    Args:
        toolkit: A client, in this Ray cluster or over HTTP.
        schemas: What the model is shown; by default the toolkit's own schemas of `targets`.
        targets: Each name that the model may write, with the toolkit's function; by default all of those.
    """

    def __init__(
        self,
        toolkit: ToolkitClient | RemoteToolkit,
        schemas: Sequence[Schema] | None = None,
        targets: Mapping[str, str] | None = None,
    ) -> None:
        self.toolkit = toolkit
        live = {name_of(schema): schema for schema in toolkit.episode().schemas()}
        self.targets = dict({name: name for name in live} if targets is None else targets)
        self._options: dict[str, Any] = {}
        missing = set(self.targets.values()) - set(live)
        if CODE_FUNCTION in missing and hasattr(toolkit, "router_name"):
            client = cast("ToolkitClient", toolkit)
            self._options["local_tools"] = [_code_executor(client.router_name, client.namespace)]
            missing.remove(CODE_FUNCTION)
        for name in sorted(missing):
            raise ConfigError(f"{unknown('function', name, live)} Serve its tool, or take it off the list.")
        own = [schema for name, schema in live.items() if name in self.targets]
        self.schemas = own if schemas is None else list(schemas)
        if changed := [name_of(s) for s in self.schemas if live.get(name_of(s), s) != s]:
            log.warning(
                "tools.yaml describes %s in other words than the toolkit does. Training shows the file's, "
                "and `toolshed eval` the toolkit's. To show both the same, export the file again.",
                ", ".join(changed),
            )

    @classmethod
    def of(cls, toolkit: ToolkitClient, functions: Collection[str] | None) -> Tools:
        """Some of a toolkit's functions, or all, under their own names and schemas."""
        return cls(toolkit, None, None if functions is None else {name: name for name in functions})

    def open(
        self,
        images: Sequence[Image],
        functions: Collection[str] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> OfferedEpisode:
        for name in set(functions or ()) - set(self.targets):
            raise ConfigError(unknown("function", name, self.targets))
        targets = {name: to for name, to in self.targets.items() if functions is None or name in functions}
        episode = self.toolkit.episode(
            images, allowed=set(targets.values()), context=context, **self._options
        )
        return OfferedEpisode(episode, [s for s in self.schemas if name_of(s) in targets], targets)


class OfferedEpisode:
    """An episode, local or remote, under the names and schemas that the model was shown."""

    enable_variables = True

    def __init__(self, episode: EpisodeLike, schemas: list[Schema], targets: dict[str, str]) -> None:
        self.inner, self._schemas, self._targets = episode, schemas, targets

    @property
    def had_side_effects(self) -> bool:
        return self.inner.had_side_effects

    async def aclose_sessions(self) -> dict[str, Any]:
        return await self.inner.aclose_sessions()

    def close(self) -> None:
        self.inner.close()

    def schemas(self) -> list[Schema]:
        return self._schemas

    async def acall(self, name: str, arguments: Any = None) -> ToolResult:
        target = self._targets.get(name) or self._targets.get(dotted(name))
        if target is None and any(shown != own for shown, own in self._targets.items()):
            return ToolResult(text=unknown("tool", name, self._targets), outcome="bad_call")
        # Under the toolkit's own names, the episode refuses an unknown one, in the words of evaluation.
        return await self.inner.acall(target or name, arguments)


class SingleCalls:
    """An episode for a trainer that runs a loop of its own, and so cannot repeat a whole trajectory.

    A call that faults is made again instead, unless a later call may have relied on it. Once a fault has
    lasted, no further call runs.
    """

    def __init__(self, episode: EpisodeLike, retries: int = 2) -> None:
        self.episode, self._retries = episode, retries
        self._calls, self._fault = 0, ""

    async def call(self, name: str, arguments: Any = None) -> Message:
        self._calls += 1
        number, retries = self._calls, Retries(self._retries)
        while not self._fault:
            try:
                return await run_call(self.episode, hermes.read_call(name, arguments), None)
            except ToolFault as error:
                again = await retries.again(faulted=True, had_side_effects=self.episode.had_side_effects)
                if not again or number != self._calls:
                    self._fault = str(error) or type(error).__name__
        raise ToolFault(self._fault)


def name_of(schema: Schema) -> str:
    return str(schema["function"]["name"])


@functools.cache
def _code_executor(router_name: str, namespace: str) -> BaseTool:
    """`execute_python` needs no pool: without one, the code runs in a sandbox beside the trainer."""
    from toolshed.tools.code_executor_tool import CodeExecutorTool

    return CodeExecutorTool(router_name, namespace)
