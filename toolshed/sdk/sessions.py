"""A tool's sessions: the state that it keeps for each episode."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Mapping
from typing import Any

from toolshed.errors import ToolFault
from toolshed.sdk.base import BaseTool
from toolshed.sdk.spec import CLOSE_SESSION, OPEN_SESSION

log = logging.getLogger(__name__)


class SessionStore(dict[str, Any]):
    """What `open_session` returned, by episode id.

    No model chooses the arguments of `open_session` or `close_session`, so an error in either is a fault.
    """

    def __init__(self, tool: BaseTool) -> None:
        super().__init__()
        self._tool = tool

    def open(self, episode: str, context: Mapping[str, Any]) -> None:
        """Open an episode's session, unless it is open."""
        if episode not in self:
            self[episode] = self._run(OPEN_SESSION, dict(context))

    def close(self, episode: str) -> Any:
        """Close an episode's session, if it is open, and give what `close_session` returns."""
        if episode not in self:
            return None
        session = self.pop(episode)
        return self._run(CLOSE_SESSION, session) if hasattr(self._tool, CLOSE_SESSION) else None

    def _run(self, method: str, argument: Any) -> Any:
        try:
            returned = getattr(self._tool, method)(argument)
            return asyncio.run(returned) if inspect.iscoroutine(returned) else returned
        except Exception as error:
            name = f"{self._tool.get_name()}.{method}"
            log.warning("%s raised", name, exc_info=True)
            raise ToolFault(f"{name} raised {type(error).__name__}: {error}") from error
