"""A toolkit as a Model Context Protocol server. Needs the `mcp` extra."""

from toolshed.mcp_server.server import create_server
from toolshed.mcp_server.transports import http_app, serve_http, serve_stdio

__all__ = ["create_server", "http_app", "serve_http", "serve_stdio"]
