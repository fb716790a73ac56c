"""`toolshed mcp`: offer a running toolkit to MCP clients."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import functools
import os
import secrets
import sys

import toolshed
from toolshed._util.home import home
from toolshed.errors import require

DEFAULT_PORT = 8766  # the simulator and a robot's API have 8765
_TOKEN_VARIABLE = "TOOLSHED_MCP_TOKEN"


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed mcp", description="Offer a running toolkit over MCP: on stdio, or with --http."
    )
    add = parser.add_argument
    add("--router-name", default="toolshed_router", help="the toolkit, or a server of `toolshed serve`")
    add("--namespace", default="toolshed")
    add("--allow", nargs="+", default=["*"], metavar="NAME", help="only these tools or tool.method patterns")
    add("--http", action="store_true", help=f"serve HTTP, with the token in ${_TOKEN_VARIABLE} or a new one")
    add("--host", help="default: 127.0.0.1")
    add("--port", type=int, help=f"default: {DEFAULT_PORT}; 0 picks a free one")
    add(
        "--image-dir", metavar="DIR", help="where clients may name images; default: anywhere, on HTTP nowhere"
    )
    add("--idle", type=float, default=1800, metavar="SECONDS", help="until a session expires (default: 1800)")
    add("--max-sessions", type=int, default=64, metavar="N", help="default: 64")
    args = parser.parse_args(argv)
    if not args.http and (args.host is not None or args.port is not None):
        parser.error("--host and --port need --http")

    require("mcp", "mcp")
    from toolshed.mcp_server import create_server, serve_http, serve_stdio

    with contextlib.redirect_stdout(sys.stderr):  # stdout is the protocol's
        toolkit = toolshed.get_toolkit(args.router_name, args.namespace)
    server = create_server(
        toolkit.with_priority("interactive"),
        single_client=not args.http,
        allow=args.allow,
        image_dir=args.image_dir or (None if args.http else "/"),
        idle_s=args.idle,
        max_sessions=args.max_sessions,
    )
    if not args.http:
        asyncio.run(serve_stdio(server))
        return 0

    token, source = _token()
    host = args.host or "127.0.0.1"

    def announce(url: str) -> None:
        print(f"Serving MCP at {url}\nThe bearer token is in {source}", flush=True)
        if host not in ("127.0.0.1", "localhost", "::1"):
            print("warning: this is plain HTTP, so the network can read the token.", file=sys.stderr)

    asyncio.run(serve_http(server, token, host, DEFAULT_PORT if args.port is None else args.port, announce))
    return 0


def _token() -> tuple[str, str]:
    """The token, and where its owner finds it. It lasts, so that clients need setting up only once."""
    if token := os.environ.get(_TOKEN_VARIABLE, "").strip():
        return token, f"${_TOKEN_VARIABLE}"
    path = home() / "mcp-token"
    private = functools.partial(os.open, mode=0o600)
    with contextlib.suppress(FileExistsError), open(path, "x", opener=private) as file:
        file.write(secrets.token_urlsafe(32) + "\n")
    return path.read_text("utf-8-sig", errors="replace").strip(), str(path)
