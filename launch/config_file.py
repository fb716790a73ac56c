"""Reading a file of tool configs: JSON as editors and shells really save it, or YAML."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolshed.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 20_000

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|#[^\n]*|/\*.*?(?:\*/|\Z)|[^\S\n]", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")


def read_tool_configs(path: Path) -> dict[str, Any]:
    """Tool name -> config. Byte-order marks, UTF-16, comments and trailing commas are all accepted."""
    text = _read_text(path)
    try:
        configs = _parse_yaml(text) if path.suffix.lower() in (".yaml", ".yml") else _parse_json(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: {error.msg}. "
            'The file must be JSON, such as {"sam2": {"num_actors": 1}}.'
        ) from error
    except (ValueError, OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if not isinstance(configs, dict) or not configs:
        raise InputError(f'{path} names no tools. It should look like {{"sam2": {{"num_actors": 1}}}}.')
    return {name: _without_notes(config) for name, config in _without_notes(configs).items()}


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a config.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text).strip("\ufeff\x00\x1a")


def _parse_json(text: str) -> Any:
    for pattern in (_COMMENT, _TRAILING_COMMA):  # blanked, so that errors keep their line and column
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    depth = 0
    for token in re.findall(rf"{_STRING}|[][{{}}]", text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if depth > MAX_DEPTH:
            raise ValueError(f"it nests more than {MAX_DEPTH} levels deep")
    return json.loads(text, object_pairs_hook=_unique)


def _parse_yaml(text: str) -> Any:
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    size = 0
    for event in yaml.parse(text):  # count what aliases expand to before anything expands them
        size += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
            sizes[event.anchor] = MAX_VALUES  # a collection that holds itself never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = size - start
        if len(open_nodes) > MAX_DEPTH or size > MAX_VALUES:
            raise ValueError(
                f"it nests more than {MAX_DEPTH} levels deep, or holds over {MAX_VALUES:,} values"
            )
    if not isinstance(yaml.safe_load(text), dict):
        return None
    return OmegaConf.to_container(OmegaConf.create(text), resolve=True)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and not _is_note(key):
            raise ValueError(f"the key {key!r} is there twice; keep one")
        found[key] = value
    return found


def _is_note(key: object) -> bool:
    """JSON has no comments, so people write them as keys."""
    return bool(re.fullmatch(r"(_|//|#|\$).*|comments?|description|notes?", str(key)))


def _without_notes(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: value for key, value in config.items() if isinstance(value, dict) or not _is_note(key)}
