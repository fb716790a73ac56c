"""An MCP server on stdio, or on HTTP behind a token."""

from __future__ import annotations

import hmac
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from toolshed.errors import ConfigError, StartError, require
from toolshed.mcp_server.session_tool import MAX_IMAGE_BYTES

if TYPE_CHECKING:
    from mcp.server.lowlevel import Server
    from starlette.types import ASGIApp, Receive, Scope, Send

MIN_TOKEN = 16


async def serve_stdio(server: Server[Any]) -> None:
    """Serve one client until it closes stdin."""
    async with require("mcp.server.stdio", "mcp").stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


def http_app(server: Server[Any], token: str, host: str = "127.0.0.1") -> ASGIApp:
    """The server as an ASGI app at `/mcp`, which refuses requests without `Authorization: Bearer TOKEN`."""
    from starlette.responses import JSONResponse

    if len(token) < MIN_TOKEN:
        raise ConfigError(f"The token must have {MIN_TOKEN} characters or more.")
    inner = server.streamable_http_app(
        host=host,  # on loopback, it also refuses the Host and Origin of other sites
        stateless_http=True,
        json_response=True,
        max_request_body_size=MAX_IMAGE_BYTES * 3 // 2,
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        known = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())
        if known or scope["type"] == "lifespan":
            await inner(scope, receive, send)
        else:
            problem = {"error": "Send the server's token as the header 'Authorization: Bearer TOKEN'."}
            await JSONResponse(problem, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return app


async def serve_http(
    server: Server[Any],
    token: str,
    host: str = "127.0.0.1",
    port: int = 8765,
    announce: Callable[[str], object] = print,
) -> None:
    """Serve until a signal. `announce` gets the URL once the port is open; port 0 picks a free one."""
    uvicorn = require("uvicorn", "mcp")
    app, six = http_app(server, token, host), ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if six else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise StartError(f"Cannot listen on {host}, port {port} ({error}). Give another --port.") from None
    with listener:
        announce(f"http://{f'[{host}]' if six else host}:{listener.getsockname()[1]}/mcp")
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
        await uvicorn.Server(config).serve([listener])
