"""The one reader of users' JSON and YAML files, as editors, shells and chat windows really save them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from toolshed.errors import InputError

if TYPE_CHECKING:
    from yaml import SafeLoader
else:
    SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 100_000  # of a YAML file, with its aliases expanded

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|#[^\n]*|/\*.*?(?:\*/|\Z)|[^\S\n ]", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")


def read_document(path: str | os.PathLike[str], what: str = "file", *, max_bytes: int = MAX_BYTES) -> Any:
    """The plain data in a file: JSON if its name ends in `.json`, else YAML. `InputError` says why not.

    Args:
        path: The file.
        what: What the message calls it, such as "camera file".
        max_bytes: A larger file is refused unread.
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise ValueError(f"it is larger than the limit of {max_bytes // 1024:,} KB")
        return parse_document(data, is_json=Path(path).suffix.lower() == ".json")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the {what} {path}: {reason}.") from None


def parse_document(data: bytes | str, *, is_json: bool) -> Any:
    """The same for an upload, whose size the caller has limited. The error is a clause: "it is empty"."""
    text = unfenced(re.sub(r"\r\n?", "\n", _decode(data)).strip("\ufeff\x00\x1a"))
    if not text.strip():
        raise InputError("it is empty")
    try:
        return _parse_json(text) if is_json else _parse_yaml(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        near = error.doc[error.pos : error.pos + 12].partition("\n")[0]
        raise InputError(f"it is not JSON at {place}, near {near!r}: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(f"it is not YAML{place}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(" ".join(str(error).split())) from None


def unfenced(text: str) -> str:
    """The text without a Markdown code fence around it. Line numbers stay as they are."""
    inner = text.strip()
    if not (inner.startswith("```") and inner.endswith("```")):
        return text
    return re.sub(r"```\w*", "", text.rstrip().removesuffix("```"), count=1)


def is_note(key: object) -> bool:
    """JSON has no comments, so people write them as keys."""
    return bool(re.fullmatch(r"(_|//|#|\$).*|comments?|description|notes?", str(key)))


def _decode(data: bytes | str) -> str:
    if isinstance(data, str):
        return data
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # what older Windows editors write


def _parse_json(text: str) -> Any:
    for pattern in (_COMMENT, _TRAILING_COMMA):  # blanked, so that errors keep their line and column
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    depth = 0
    for token in re.finditer(rf"{_STRING}|([\[{{])|([\]}}])", text):
        if (depth := depth + bool(token[1]) - bool(token[2])) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
    return json.loads(text, object_pairs_hook=_mapping)


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _refuse_repeats(key for key, _ in pairs)
    return dict(pairs)


def _refuse_repeats(keys: Iterable[Hashable]) -> None:
    seen = set()
    for key in keys:
        if key in seen and not re.fullmatch(r"//.*|#.*|[_$]*(comments?|notes?)", str(key)):
            raise ValueError(f"the key {key!r} is there twice; keep one")
        seen.add(key)


def _parse_yaml(text: str) -> Any:
    text = re.sub(r"\A%YAML:.*", "", text)  # OpenCV's header
    text = re.sub(
        r"(?m)^[ \t\xa0]+|(?<=[:,-])\xa0+", lambda gap: gap[0].expandtabs(2).replace("\xa0", " "), text
    )
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    size = 0
    for event in yaml.parse(text, _Loader):  # count what aliases expand to before anything expands them
        size += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
            sizes[event.anchor] = MAX_VALUES  # a collection that holds itself never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = size - start
        if len(open_nodes) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if size > MAX_VALUES:
            raise ValueError(f"it holds more than {MAX_VALUES:,} values")
    return yaml.load(text, _Loader)


class _Loader(SafeLoader):
    """Reads `1e3` as a number and a date as text, as JSON users expect, and ignores OpenCV's tag."""

    def construct_yaml_map(self, node: yaml.MappingNode) -> Any:
        _refuse_repeats(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return self.construct_mapping(node, deep=True)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(node.value)


_TAG = "tag:yaml.org,2002:"
_Loader.add_constructor(f"{_TAG}map", _Loader.construct_yaml_map)
_Loader.add_constructor(f"{_TAG}opencv-matrix", _Loader.construct_yaml_map)
_Loader.add_constructor(f"{_TAG}timestamp", _Loader.construct_text)
_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
