"""Writing files so that a crash leaves the old one or the new one, and values as strict JSON."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from toolshed.errors import InputError

MAX_DEPTH = 64
MAX_ARRAY = 4096


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def inside(folder: Path, name: str) -> Path:
    """A file of a folder that may be a stranger's. `InputError` if it leads out, or is a pipe or a device."""
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(os.path.realpath(folder)) or (path.exists() and not path.is_file()):
        raise InputError(f"{folder / name} is not a plain file inside its folder. Put a copy in its place.")
    return path


def plain(value: Any, image: Callable[[Image.Image], Any] = repr, depth: int = 0) -> Any:
    """`value` in JSON's types. NaN and infinity become null; a large array becomes its description."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Image.Image):
        return image(value)
    if depth >= MAX_DEPTH:
        return "<nested too deeply>"
    if isinstance(value, np.ndarray) and value.size > MAX_ARRAY:
        return f"<{value.dtype} array, {'x'.join(map(str, value.shape))}>"
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist(), image, depth + 1)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item, image, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, image, depth + 1) for item in value]
    return f"<{len(value)} bytes>" if isinstance(value, bytes) else str(value)


def to_json(value: Any, indent: int | None = None) -> bytes:
    """UTF-8 JSON. A lone surrogate, as in a file name that is not UTF-8, is written as its escape."""
    separators = None if indent else (",", ":")
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent, separators=separators)
    return text.encode(errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(to_json(plain(value), indent=2) + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} should hold a JSON object, not a {type(value).__name__}.")
    return value
