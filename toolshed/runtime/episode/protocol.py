"""What the turn loop needs of an episode, and what an episode needs of a toolkit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from toolshed.sdk.spec import Schema, ToolSpec
from toolshed.tool_result import ToolResult


class EpisodeLike(Protocol):
    """An episode in this process, in a server, replayed from records, or under a `tools.yaml`'s names.

    `toolshed.Episode` documents each member.
    """

    @property
    def enable_variables(self) -> bool: ...

    @property
    def had_side_effects(self) -> bool: ...

    def schemas(self) -> list[Schema]: ...

    async def acall(self, name: str, arguments: Any = None) -> ToolResult: ...

    async def aclose_sessions(self) -> dict[str, Any]: ...

    def close(self) -> None: ...


class ToolCaller(Protocol):
    """The part of `ToolkitClient` through which an episode reaches the pools."""

    @property
    def specs(self) -> Mapping[str, ToolSpec]: ...

    async def acall_tool(
        self, tool_name: str, method_name: str, /, *args: Any, **kwargs: Any
    ) -> ToolResult: ...


class EpisodeCaller(ToolCaller, Protocol):
    """What a toolkit's `for_episode` gives: a caller with sessions. A toolkit need not have that method."""

    async def aend_episode(self) -> dict[str, Any]: ...

    def abandon_episode(self) -> None: ...
