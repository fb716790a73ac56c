"""`toolshed download`: put a tool set's models in the Hugging Face cache, for nodes that are offline."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from toolshed.errors import require
from toolshed.runtime.tool_sets import load_tool_configs

from ..config.compose import Composer
from ..config.models import models_of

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


def spare_weights(files: Iterable[str]) -> list[str]:
    """Weights in other formats, in the folders that also have them as safetensors."""
    paths = list(map(PurePosixPath, files))
    covered = {path.parent for path in paths if path.suffix == ".safetensors"}
    return [str(path) for path in paths if path.parent in covered and path.suffix in _OTHER_FORMATS]
