"""The system text, the text about the tools and the functions' schemas that a model was shown."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from toolshed._util.documents import read_document
from toolshed.errors import InputError, require
from toolshed.sdk.names import dotted
from toolshed.sdk.spec import Schema

# The tags are also named in the sentence before them, as `<tools></tools>`.
_BLOCK = re.compile(r"(?<=<tools>\n)\{.*?\}(?=\n</tools>)", re.DOTALL)
_HEADING = re.compile(r"(?:\A|\n\n)(?=#+ [^\n]*\n)")
_TEMPLATE_FILES = ("chat_template.jinja", "tokenizer_config.json", "chat_template.json")
#: Where the original Toolshed's SFT leaves the schemas that it trained with.
_SCHEMA_FILE = "toolshed_config.yaml"
CHECKPOINT_FILES = (_SCHEMA_FILE, *_TEMPLATE_FILES)


class Prompt(NamedTuple):
    system: str
    tools_prompt: str | None
    schemas: str  # a JSON list, so that prompts can be counted


def read_prompt(system: str, tools: Any = None, tools_prompt: str | None = None) -> Prompt:
    """Take a system message apart. The text about the tools starts at the last heading before them."""
    if block := _BLOCK.search(system):
        before = system[: block.start()]
        cuts = list(_HEADING.finditer(before)) or list(re.finditer(r"\A|\n\n", before))
        tools = [json.loads(line) for line in block[0].splitlines()]
        tools_prompt = f"{before[cuts[-1].end() :]}{{tools}}{system[block.end() :]}"
        system = before[: cuts[-1].start()]
    listed = json.loads(tools or "[]") if isinstance(tools, str) else tools or []
    return Prompt(system, tools_prompt, json.dumps([*map(_schema, listed)], ensure_ascii=False))


def checkpoint_prompt(folder: Path) -> Prompt:
    """What a checkpoint's own files tell: its schemas, and its chat template's text about the tools."""
    saved = read_document(folder / _SCHEMA_FILE)["tools"] if (folder / _SCHEMA_FILE).is_file() else None
    for path in filter(Path.is_file, (folder / name for name in _TEMPLATE_FILES)):
        is_json = path.suffix == ".json"
        source = (
            read_document(path, max_bytes=2**24).get("chat_template") if is_json else path.read_text("utf-8")
        )
        if isinstance(source, str) and (around := _tools_prompt(source, path)):
            return read_prompt("", saved, around)
    return read_prompt("", saved)


def _tools_prompt(chat_template: str, path: Path) -> str | None:
    jinja, sandbox = require("jinja2", "vision"), require("jinja2.sandbox", "vision")
    environment = sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = json.dumps
    messages = [{"role": "system", "content": "SYSTEM"}, {"role": "user", "content": "USER"}]
    try:
        text = environment.from_string(chat_template).render(messages=messages, tools=[{"name": "f"}])
    except jinja.TemplateError as error:
        raise InputError(f"The chat template in {path} cannot be used: {error}") from None
    return read_prompt(text.partition("<|im_end|>")[0]).tools_prompt


def _schema(entry: Schema) -> Schema:
    entry = entry.get("tool_schema", entry)
    function = entry.get("function", entry)
    return {"type": "function", "function": function | {"name": dotted(function["name"])}}
