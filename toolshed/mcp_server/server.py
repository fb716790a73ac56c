"""MCP's `tools/list` and `tools/call`, translated to an Episode."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolshed._version import __version__
from toolshed.agent.pictures import fit, to_base64
from toolshed.errors import BadCall, ConfigError, ToolFault, require, unknown
from toolshed.mcp_server.session_tool import SessionTool
from toolshed.mcp_server.sessions import MAX_KEPT, Session, Sessions
from toolshed.sdk.names import dotted, underscored
from toolshed.sdk.schema import describe
from toolshed.tool_result import ToolResult

if TYPE_CHECKING:
    from mcp.server.lowlevel import Server
    from mcp.types import CallToolRequestParams, CallToolResult, ListToolsResult

    from toolshed.runtime.client import ToolkitClient

HANDLE = "session_handle"
MAX_SIDE = 1568

_HANDLE_SCHEMA = {
    "type": "string",
    "description": "The handle from an earlier reply, to use that session's images and variables.",
}
_INSTRUCTIONS = (
    "Bring each image in with session__add_image, then pass its image_index to the tools. A 2D point is "
    "(x, y) from 0 to 1, from the top left. 3D points are metres in the camera's frame: x right, y down, "
    'z forward. Tools store large results as variables: pass one on by writing "$name" as the argument.'
)


def create_server(
    toolkit: ToolkitClient,
    *,
    single_client: bool = False,
    allow: Sequence[str] = ("*",),
    image_dir: str | os.PathLike[str] | None = None,
    idle_s: float = 1800,
    max_sessions: int = 64,
) -> Server[Any]:
    """An MCP server for a toolkit's listed methods, named `tool__method`.

    Args:
        toolkit: The running tools.
        single_client: All calls share one session, as suits stdio. Otherwise they pass a handle.
        allow: Patterns such as `sam2.*`. Other methods are not offered, nor callable from code.
        image_dir: The folder whose images a client may name by path; by default none.
        idle_s: How long a session outlives its last call.
        max_sessions: How many sessions there may be.
    """
    lowlevel = require("mcp.server.lowlevel", "mcp")
    if not idle_s > 0 or max_sessions < 1:
        raise ConfigError("A session's idle time and the number of sessions must be above 0.")
    folder = None if image_dir is None else Path(image_dir).expanduser().resolve()
    if folder is not None and not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Name the one that holds the images.")
    handlers = _Handlers(toolkit, SessionTool(folder), allow, idle_s, max_sessions, single_client)
    handles = "" if single_client else f" Pass the {HANDLE} that a reply gives you to the task's later calls."
    server: Server[Any] = lowlevel.Server(
        "toolshed",
        version=__version__,
        instructions=_INSTRUCTIONS + handles,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
    )
    return server


class _Handlers:
    def __init__(
        self,
        toolkit: ToolkitClient,
        own: SessionTool,
        allow: Sequence[str],
        idle_s: float,
        max_sessions: int,
        single: bool,
    ) -> None:
        if own.get_name() in toolkit.specs:
            raise ConfigError(f"MCP needs the name {own.get_name()!r} for itself. Rename that tool.")
        offered = {f"{spec.name}.{m.name}": m for spec in toolkit.specs.values() for m in spec.listed()}
        self._methods = {f"{own.get_name()}.{method.name}": method for method in describe(own).listed()}
        for pattern in allow:
            patterns = (dotted(pattern), f"{pattern}.*")
            chosen = {name: m for name, m in offered.items() if any(fnmatchcase(name, p) for p in patterns)}
            if not chosen:
                raise ConfigError(unknown("method", pattern, offered))
            self._methods |= chosen
        self._single = single
        self._sessions = Sessions(
            lambda: toolkit.episode(allowed=set(self._methods), local_tools=[own], restart_sessions=True),
            idle_s,
            max_sessions,
            single,
        )

    async def list_tools(self, context: Any, params: Any) -> ListToolsResult:
        from mcp import types

        tools = []
        for name, method in sorted(self._methods.items()):
            schema = method.parameters(use_image_by_index=True)
            if name == "session.set_variable":
                del schema["properties"]["value"]["type"]
            if not self._single:
                schema["properties"][HANDLE] = _HANDLE_SCHEMA
            hints = types.ToolAnnotations(read_only_hint=not method.side_effects, idempotent_hint=method.pure)
            name = underscored(name)
            tools.append(
                types.Tool(name=name, description=method.description, input_schema=schema, annotations=hints)
            )
        return types.ListToolsResult(tools=tools)

    async def call_tool(self, context: Any, params: CallToolRequestParams) -> CallToolResult:
        from mcp import MCPError, types

        name, arguments = params.name, dict(params.arguments or {})
        handle = None
        try:
            with self._sessions.use(arguments.pop(HANDLE, None)) as session:
                result = await self._call(session, name, arguments)
                if session.kept and not session.closing and not self._single:
                    handle = session.handle
            # The client has the image that it has just sent.
            images = [] if _is(name, "add_image") else await asyncio.to_thread(_encoded_images, result)
        except BadCall as error:
            result, images = ToolResult(text=str(error), outcome="bad_call"), []
        except ToolFault as fault:  # an error of the protocol: a result, even with is_error, is an answer
            message = f"The server failed, and there is no answer: {fault}"
            raise MCPError(types.INTERNAL_ERROR, message, {"outcome": "fault"}) from None
        text = result.text + (f"\n{HANDLE}: {handle}" if handle else "")
        content: list[types.ContentBlock] = [types.TextContent(text=text.encode(errors="replace").decode())]
        content += [types.ImageContent(data=data, mime_type="image/jpeg") for data in images]
        meta = {"outcome": result.outcome, HANDLE: handle}
        return types.CallToolResult(content=content, is_error=result.is_error, _meta=meta)

    async def _call(self, session: Session, name: str, arguments: dict[str, Any]) -> ToolResult:
        if _is(name, "close"):
            session.closing = True
        elif session.kept >= MAX_KEPT:
            raise BadCall(f"The session holds {MAX_KEPT} images and variables. Close it, and begin another.")
        if _is(name, "add_image") and isinstance(arguments.get("path"), str):
            arguments["path"] = re.sub(r"\$(?=[^\W\d])", "$$", arguments["path"])  # no variable is meant
        return await session.episode.acall(name, arguments)


def _is(name: str, method: str) -> bool:
    return name in (f"session__{method}", f"session.{method}")


def _encoded_images(result: ToolResult) -> list[str]:
    return [to_base64(fit(image, None, MAX_SIDE), "jpeg") for image in result.image]
