"""What the turn loop needs of an episode."""

from __future__ import annotations

from typing import Any, Protocol

from toolshed.sdk.spec import Schema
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

    def close(self) -> None: ...
