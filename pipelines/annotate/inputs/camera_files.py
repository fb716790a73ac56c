"""Camera files: JSON, YAML, an echoed ROS topic, a matrix as text or NPY, or lines of keys and values."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from toolshed._util.documents import MAX_BYTES, decode_text, parse_document, unfenced
from toolshed.errors import InputError

from .calibration import Calibration, parse_calibration


@dataclass(frozen=True, slots=True)
class CameraFile:
    """A file that gives the camera of one photo, or of all in a folder."""

    path: Path
    label: str  # its path from data.path
    is_explicit: bool  # written for Toolshed, as camera.json is, rather than left by another program

    def calibration(self, photo: Path) -> Calibration:
        return read_calibration(self.path)


def read_calibration(path: Path) -> Calibration:
    """What a camera file gives. `InputError` names the file and what is wrong with it."""
    try:
        first, *others = map(
            parse_calibration, _documents(read_limited(path, MAX_BYTES), path.suffix.lower())
        )
        if any(other != first for other in others):
            raise ValueError("it holds several different cameras; keep the one that took the photos")
    except ValueError as error:
        raise InputError(f"Cannot use the camera file {path}: {error}.") from None
    return first


def read_limited(path: Path, max_bytes: int) -> bytes:
    """A file's bytes. The `ValueError` is a clause, such as "it is not a regular file"."""
    try:
        if path.stat().st_size > max_bytes:
            raise ValueError(f"it is larger than the limit of {max_bytes // 1024:,} KB")
        if not path.is_file():
            raise ValueError("it is not a regular file")
        return path.read_bytes()
    except OSError as error:
        raise ValueError(error.strerror) from None


def _documents(data: bytes, suffix: str) -> list[Any]:
    if suffix == ".npy":
        return [_npy_matrix(data)]
    if suffix in (".npz", ".xml"):
        raise ValueError("its format is not read; copy fx, fy, cx and cy into a camera.json")
    text = unfenced(re.sub(r"\r\n?", "\n", decode_text(data)).strip("\x00\x1a"))
    if not text.strip():
        raise ValueError("it is empty")
    if suffix == ".json":
        return [parse_document(text, is_json=True)]
    if suffix not in (".yaml", ".yml"):
        bare = re.sub(r"#.*", "", text)
        if _is_numbers(bare):
            return [_text_matrix(bare)]
        if not re.search(r"(?m)^\s*(\{|(fx|k|camera_matrix) *:)", bare, re.IGNORECASE):
            return [_keys_and_values(bare)]
    return [parse_document(message, is_json=False) for message in _messages(text)]


def _messages(text: str) -> list[str]:
    """ROS echoes a topic as one YAML document a message, each ended by `---`, until Ctrl-C cuts one short."""
    *ended, rest = re.split(r"(?m)^---[ \t]*$", text)
    if not any(whole := [message for message in ended if re.search(r"(?m)^[ \t]*[^\s#%]", message)]):
        return [text]
    is_echo = "header:" in whole[0]
    return whole if is_echo or not rest.strip() else [*whole, rest]


def _is_numbers(text: str) -> bool:
    return bool(re.search(r"\d", text)) and not re.search(r"[^-+\d.eE,;\s\[\]\"]", text)


def _text_matrix(text: str) -> list[Any]:
    """Rows on lines, as NumPy saves and prints them, or ended by semicolons, as in MATLAB."""
    lines = re.split(r"\n" if "\n" in text.strip() else r"[;\]]", text)
    rows = [cells for line in lines if (cells := re.findall(r"[-+\d.eE]+", line))]
    if len(rows) == 1 or all(len(row) == 1 for row in rows):
        cells = [cell for row in rows for cell in row]
        if len(cells) in (9, 12, 16):
            return cells
    elif len(rows) in (3, 4) and {len(row) for row in rows} in ({3}, {4}):
        return rows
    raise ValueError("it should hold a 3×3 or 4×4 matrix, a row on each line, with points for decimals")


def _keys_and_values(text: str) -> dict[str, str]:
    """Lines such as RealSense's `Fx,615.2` and ScanNet's `m_colorWidth = 1296`."""
    found: dict[str, str] = {}
    for line in text.splitlines():
        key, *values = (part.strip(' \xa0"') for part in re.split(r"[=,;\t]", line, maxsplit=1))
        value = values[0].strip(' \t",;') if values else ""
        if key and value and found.setdefault(key, value) != value:
            raise ValueError(f"it gives {key} twice, as {found[key]} and {value}")
    return found


def _npy_matrix(data: bytes) -> Any:
    file = io.BytesIO(data)
    try:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    except Exception:  # a damaged header raises whatever its parser does
        raise ValueError("it is not an NPY file") from None
    if shape not in ((3, 3), (3, 4), (4, 4)) or dtype.kind not in "iuf":
        raise ValueError(f"it holds {dtype} of shape {shape}; save one 3×3 or 4×4 matrix")
    return np.load(io.BytesIO(data), allow_pickle=False).tolist()
