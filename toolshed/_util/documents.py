"""The one reader of users' JSON and YAML files, as editors, shells and chat windows really save them."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import charset_normalizer
import json5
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
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?)|//.*|/\*(?s:.*?)(?:\*/|\Z)"""
    r"|(?P<hash_comment>#.*)|(?P<open>[\[{])|(?P<close>[\]}])"
)
_KNOWN_ESCAPES = re.compile(r"""(?:[^\\]|\\["'\\/bfnrtu])*+""")


def read_document(
    path: str | os.PathLike[str],
    what: str = "file",
    *,
    max_bytes: int = MAX_BYTES,
    may_be_empty: bool = False,
) -> Any:
    """The plain data in a file: JSON if its name ends in `.json`, else YAML. `InputError` says why not.

    Args:
        path: The file.
        what: What the message calls it, such as "camera file".
        max_bytes: A larger file is refused unread.
        may_be_empty: An empty file gives None, not an error.
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise ValueError(f"it is larger than the limit of {max_bytes // 1024:,} KB")
        if may_be_empty and not decode_text(data).strip():
            return None
        return parse_document(data, is_json=Path(path).suffix.lower() == ".json")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the {what} {path}: {reason}.") from None


def parse_document(data: bytes | str, *, is_json: bool) -> Any:
    """The same for an upload, whose size the caller has limited. The error is a clause: "it is empty"."""
    text = unfenced(
        re.sub(r"\r\n?", "\n", data if isinstance(data, str) else decode_text(data)).strip("\ufeff\x00\x1a")
    )
    if not text.strip():
        raise InputError("it is empty")
    try:
        return lenient_json(text) if is_json else _parse_yaml(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        near = error.doc[error.pos : error.pos + 12].partition("\n")[0]
        raise InputError(f"it is not JSON at {place}, near {near!r}: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        start = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        raise InputError(f"it is not YAML{place}: {error.problem}{start}") from None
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


def text_encoding(data: bytes) -> str:
    """The encoding of a text file: Unicode if the bytes are valid as that, else what Western Windows writes.

    Left to choose among all encodings, charset-normalizer takes short UTF-8 files for UTF-16.
    """
    order = [json.detect_encoding(data).replace("-sig", "").replace("-", "_"), "cp1252", "latin_1"]
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=order, threshold=math.inf, preemptive_behaviour=False
    )
    return min((name for match in matches for name in match.could_be_from_charset), key=order.index)


def decode_text(data: bytes) -> str:
    """A text file's bytes as text, without a byte-order mark."""
    return data.decode(text_encoding(data)).removeprefix("\ufeff")


def lenient_json(text: str) -> Any:
    """JSON as people write it: with comments, trailing commas or single quotes. Raises `ValueError`."""
    depth = 0
    for token in _TOKEN.finditer(text):
        if (depth := depth + bool(token["open"]) - bool(token["close"])) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if not _KNOWN_ESCAPES.fullmatch(token["string"] or ""):  # JSON5 would read C:\data as C:data
            raise json.JSONDecodeError("write each backslash twice", text, token.start())
    with contextlib.suppress(json.JSONDecodeError):  # json5 is a thousand times slower
        return json.loads(text, object_pairs_hook=_mapping)
    text = _TOKEN.sub(lambda token: "" if token["hash_comment"] else token[0], text)  # JSON5 has no #
    try:
        value, error, position = json5.parse(text, object_pairs_hook=_mapping)
    except RecursionError:
        raise ValueError("it is nested too deep for JSON with comments; take them out") from None
    if error:
        raise json.JSONDecodeError(re.sub(r"^<string>:\d+ | at column \d+$", "", error), text, position)
    return json.loads(json.dumps(value))  # joins the two escapes of an emoji, which json5 leaves apart


def _mapping(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(items)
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
