"""The one reader of `records.jsonl`, a file that may be growing, cut off by a crash, or damaged."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import pydantic_core

from toolshed.records.shapes import Record


@dataclass
class Line:
    offset: int
    data: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.data)

    @functools.cached_property
    def record(self) -> Record | None:
        """None if the line is blank, unfinished or damaged."""
        for load in (pydantic_core.from_json, json.loads):  # json is slower, but takes lone surrogates
            with contextlib.suppress(ValueError, RecursionError):
                found = load(self.data)
                is_record = isinstance(found, dict) and isinstance(found.get("id"), str) and "status" in found
                return cast(Record, found) if is_record else None
        return None

    @property
    def is_unfinished(self) -> bool:
        """Whether its writer is still at it, or was killed."""
        return not self.data.endswith(b"\n") and self.record is None

    @property
    def is_damaged(self) -> bool:
        return self.record is None and not self.is_unfinished and bool(self.data.strip())


def read_lines(path: Path, offset: int = 0, max_bytes: int = -1) -> Iterator[Line]:
    """The lines from `offset` on, one in memory at a time. One longer than `max_bytes` comes in pieces."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        while data := file.readline(max_bytes):
            yield Line(offset, data)
            offset += len(data)
