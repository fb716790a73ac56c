"""The models that a tool set needs from the hub."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolshed.errors import ConfigError, require
from toolshed.tool_manifest import get_tool_class


def models_of(tools: Mapping[str, Any]) -> list[str]:
    """The hub ids that the tools' classes name in `models(args)`."""
    models: list[str] = []
    for name, tool in tools.items():
        try:
            tool_class = get_tool_class(name, import_path=(tool or {}).get("import_path"))
        except ImportError as error:
            print(f"warning: cannot tell which models {name} needs: {error}", file=sys.stderr)
            continue
        models += getattr(tool_class, "models", lambda _: [])((tool or {}).get("args") or {})
    return list(dict.fromkeys(models))


def require_downloaded(tools: Mapping[str, Any]) -> None:
    if models := models_of(tools):
        cache = Path(require("huggingface_hub.constants", "vision").HF_HUB_CACHE)
        missing = [
            name for name in models if not any(cache.glob(f"models--{name.replace('/', '--')}/snapshots/*/*"))
        ]
        if missing:
            raise ConfigError(
                f"cluster.offline is on, and {cache} lacks {', '.join(missing)}. "
                "Run `toolshed download` with the same tools overrides first."
            )
