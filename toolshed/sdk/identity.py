"""What a worker was loaded from, so that workers of different code or weights never answer side by side."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolshed._util.fingerprints import weights_fingerprint
from toolshed._util.operational import operational_names
from toolshed.values.trusted import digest

#: An argument with such a name or file is one that the tool writes to.
_OUTPUT_NAME = re.compile(r"(^|[_.])(logs?|logfile|out|outdir|outputs?|cache|save|te?mp|debug)($|[_.])", re.I)
_OUTPUT_SUFFIXES = (".log", ".out", ".db", ".sqlite", ".lock")
_WEIGHTS = re.compile(
    r"(?!optimizer|scheduler|rng_state).*\.(safetensors|bin|pt|pth|ckpt|onnx|np[yz]|pkl|joblib)"
)
_MOST_FILES = 2000  # that are looked at in one folder
_MOST_HASHED = 32


def contents(tool_class: type, args: Mapping[str, Any], fingerprints: Mapping[str, str]) -> dict[str, str]:
    """Hashes that every replica must share: `tool_fingerprints` without outputs, and with deeper weights."""
    found = dict(fingerprints)
    for name, path in _named_paths(tool_class, args):
        if _is_output(name, path) or _may_be_a_log(path):
            found.pop(f"files.{name}", None)
        elif f"files.{name}" not in found and os.path.isdir(path):
            for file in itertools.islice(filter(_is_weights, _files(path)), _MOST_HASHED):
                found[f"files.{name}/{file.relative_to(path)}"] = weights_fingerprint(file) or ""
    return found


def stamps(tool_class: type, args: Mapping[str, Any]) -> str:
    """A hash of every input file's size and time.

    It changes more readily than `contents`, which samples large files and knows only some kinds. That suits
    a cache, where a needless miss costs time and a wrong hit is a wrong result.
    """
    found = []
    for name, path in _named_paths(tool_class, args):
        for file in () if _is_output(name, path) else _files(path) if os.path.isdir(path) else [path]:
            with contextlib.suppress(OSError):
                stat = file.stat()
                found.append((name, os.path.realpath(file), stat.st_size, stat.st_mtime_ns))
    return digest(found)


def differences(first: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """The parts that differ between two results of `contents`."""
    return sorted(key for key in first.keys() & other.keys() if first[key] != other[key])


def _named_paths(tool_class: type, args: Mapping[str, Any]) -> list[tuple[str, Path]]:
    """The files and folders that a tool's arguments, or their defaults, name."""
    defaults = {name: each.default for name, each in inspect.signature(tool_class).parameters.items()}
    skipped = operational_names(tool_class)
    named = _paths({name: value for name, value in {**defaults, **args}.items() if name not in skipped})
    return sorted((name, path) for name, path in named if os.path.exists(path))


def _is_output(name: str, path: Path) -> bool:
    return (bool(_OUTPUT_NAME.search(name)) or path.suffix in _OUTPUT_SUFFIXES) and not _is_weights(path)


def _may_be_a_log(path: Path) -> bool:
    """Whether it is a file of lines. A tool that appends to one must still get its replicas."""
    if path.suffix not in ("", ".txt", ".csv", ".tsv", ".jsonl") or not path.is_file():
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return b"\0" not in file.read(4096)
    return False


def _paths(values: Mapping[Any, Any]) -> Iterator[tuple[str, Path]]:
    for key, value in values.items():
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from ((f"{key}.{inner}", path) for inner, path in _paths(value))
        elif isinstance(value, str | Path) and str(value) not in ("", ".", "..", "/"):
            yield str(key), Path(os.path.expanduser(value))


def _is_weights(file: Path) -> bool:
    return bool(_WEIGHTS.fullmatch(file.name))


def _files(folder: Path) -> Iterator[Path]:
    """A folder's files in a fixed order, without hidden ones."""

    def walk() -> Iterator[Path | None]:
        for parent, folders, files in os.walk(folder, followlinks=True):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
            yield None  # so that folders count towards the limit, which also ends a loop of links
            yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))

    return filter(None, itertools.islice(walk(), _MOST_FILES))
