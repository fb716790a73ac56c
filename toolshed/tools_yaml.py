"""`tools.yaml`: the file that tells a trainer which functions exist and how to reach them."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from toolshed.tool_spec import Schema

_METHOD_TOOL = "toolshed.integration.verl.ToolshedMethodTool"
_CODE_TOOL = "toolshed.integration.verl.ToolshedCodeTool"
_CODE_SCHEMA: Schema = {
    "type": "function",
    "function": {
        "name": "execute_python",
        "description": "Run Python code. The tools are methods of `toolkit`, and NumPy is `np`.",
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The code to run."}},
            "required": ["code"],
        },
    },
}


def build_tools_yaml(
    schemas: Iterable[Schema],
    *,
    router_name: str = "toolshed_router",
    namespace: str = "toolshed",
    timeout: float = 30,
    include_code_executor: bool = False,
    extra_config: Mapping[str, Any] | None = None,
) -> str:
    """The file's text. verl reads it with OmegaConf, which will give every string back unchanged.

    Args:
        schemas: OpenAI functions, as `export_openai_schemas` gives them.
        router_name: The toolkit's name.
        namespace: Its Ray namespace.
        timeout: Seconds for a call.
        include_code_executor: Add `execute_python(code)`.
        extra_config: More keys for every entry's `config`, such as `project_name`. None values are left out.
    """
    extra = {key: value for key, value in (extra_config or {}).items() if value is not None}
    shared = {"type": "native", "router_name": router_name, "namespace": namespace}
    entries = [
        {
            "class_name": _METHOD_TOOL,
            "config": {**shared, "function_name": schema["function"]["name"], "timeout": timeout, **extra},
            "tool_schema": schema,
        }
        for schema in schemas
    ]
    if include_code_executor:
        config = {**shared, "timeout": timeout, **extra}
        entries.append(
            {"class_name": _CODE_TOOL, "config": config, "tool_schema": copy.deepcopy(_CODE_SCHEMA)}
        )
    return yaml.dump(
        escape_interpolations({"tools": entries}), Dumper=_Dumper, sort_keys=False, allow_unicode=True
    )


def write_tools_yaml(path: Path, text: str) -> None:
    """Replace the file in one step, so that a trainer never reads half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def escape_interpolations(value: Any) -> Any:
    """A copy of plain data in which OmegaConf will expand no `${...}`."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    if isinstance(value, Mapping):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escape_interpolations(item) for item in value]
    return value


class _Dumper(yaml.SafeDumper):
    """Quotes what OmegaConf alone would read as a number (`1e3`), and escapes line breaks."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        quote = re.match(r"[-+.\d]", text) or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if quote else None)


_Dumper.add_representer(str, _Dumper.represent_text)
