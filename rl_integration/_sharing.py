"""Offer a toolkit of this process to a trainer that runs in another."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolshed._util.files import plain
from toolshed._util.redaction import is_secret
from toolshed._util.settings import parse_settings
from toolshed.errors import ConfigError
from toolshed.runtime.cluster.server_record import write_token
from toolshed.serving.http_server import EpisodeServer
from toolshed.tools_yaml import build_tools_yaml, write_tools_yaml

from ._settings import Settings
from ._tools import Tools

if TYPE_CHECKING:
    from toolshed import ToolkitClient


@contextlib.contextmanager
def shared(
    toolkit: ToolkitClient,
    folder: Path,
    functions: Collection[str] | None = None,
    host: str = "127.0.0.1",
    **settings: Any,
) -> Iterator[Path]:
    """Serve episodes over HTTP, and give the `tools.yaml` that leads to them. The keywords go into it."""
    if any(map(is_secret, parse_settings(Settings, settings, "toolshed").judge)):
        raise ConfigError("The judge's key would be written into tools.yaml. Give judge.api_key_env instead.")
    schemas = Tools.of(toolkit, functions).schemas
    path, token_path = folder.absolute() / "tools.yaml", folder.absolute() / "token"
    folder.mkdir(parents=True, exist_ok=True)
    write_token(token_path, token := secrets.token_hex(32))
    try:
        with EpisodeServer(toolkit, token, host) as server:
            place = {"url": server.url, "token_file": str(token_path)}
            write_tools_yaml(
                path, build_tools_yaml(schemas, extra_config=place, settings=plain(settings), path=path)
            )
            yield path
    finally:
        token_path.unlink(missing_ok=True)
