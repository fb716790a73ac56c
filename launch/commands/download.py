"""`toolshed download`: put a tool set's models in the Hugging Face cache, for nodes that are offline."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from toolshed.errors import ConfigError, require
from toolshed.runtime.tool_sets import load_tool_configs
from toolshed.tool_manifest import get_tool_class

from ..config.compose import Composer

_OTHER_FORMATS = (".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".ot")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="toolshed download", description="Fetch a tool set's models into the cache under $HF_HOME."
    )
    add = parser.add_argument
    add(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="the run's tools overrides, such as tools=vision_full",
    )
    add("--config", metavar="FILE", help="a JSON or YAML file of tools, or a tool set's name")
    add("--config-dir", action="append", default=[], metavar="DIR", help="a folder of your own configs")
    add("--model", action="append", default=[], metavar="ID", help="another model, such as the policy's")
    add("--list", action="store_true", help="print the models and fetch nothing")
    args = parser.parse_intermixed_args(argv)
    tools: Mapping[str, Any] = {}
    if args.config:
        tools = load_tool_configs(args.config)
    elif args.overrides or not args.model:
        tools = Composer("serve", args.config_dir, serving=True).compose(args.overrides)["tools"]
    models = list(dict.fromkeys([*models_of(tools), *args.model]))
    if args.list or not models:
        print("\n".join(models) or "These tools need no model from the hub.")
        return 0
    hub, failed = require("huggingface_hub", "vision"), 0
    for model in models:
        try:
            folder = hub.snapshot_download(model, ignore_patterns=spare_weights(hub.list_repo_files(model)))
            print(f"{model}: {folder}")
        except Exception as error:  # the hub's errors share no base class; the other models still matter
            failed += 1
            print(f"error: {model} did not download: {str(error).strip()}", file=sys.stderr)
    return 1 if failed else 0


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


def spare_weights(files: Iterable[str]) -> list[str]:
    """Weights in other formats, in the folders that also have them as safetensors."""
    paths = list(map(PurePosixPath, files))
    covered = {path.parent for path in paths if path.suffix == ".safetensors"}
    return [str(path) for path in paths if path.parent in covered and path.suffix in _OTHER_FORMATS]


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
