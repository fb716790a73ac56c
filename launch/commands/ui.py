"""`toolshed ui`: the web app."""

from __future__ import annotations

from toolshed import web_ui


def main(argv: list[str]) -> int:
    return web_ui.main(argv, prog="toolshed ui")
