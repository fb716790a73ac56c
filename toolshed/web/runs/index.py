"""What filters need of each record, kept up with a file that grows. Records stay on disk."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from toolshed.errors import InputError
from toolshed.records import Record
from toolshed.records.lines import read_lines

MAX_LINE_BYTES = 64 * 2**20
#: One request reads for this long, so that a run of any size shows its first records at once.
SLICE_S = 0.25

Calls = frozenset[tuple[str, str]]


class Row(NamedTuple):
    at: int  # the line's offset
    id: str
    result: str  # right or wrong if it was marked so, or else its status
    score: float | None
    calls: Calls  # (function, outcome)
    step: int | None
    is_validation: bool
    group: str | None  # what the samples of one question share, within a step
    pair: str  # what the same sample has in another run
    words: str  # to search in


class Snapshot(NamedTuple):
    rows: list[Row]
    read: float  # the share of the file that the rows cover
    damaged: int
    version: str  # changes with the rows


class RunIndex:
    """Thread-safe."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._reset(0)

    def refresh(self) -> Snapshot:
        with self._lock:
            try:
                read = self._read_new_lines()
            except FileNotFoundError:
                self._reset(0)
                read = 1.0
            except OSError as error:
                raise InputError(f"Cannot read {self._path}: {error.strerror}.") from None
            return Snapshot(list(self._rows), read, self._damaged, f"{self._inode}-{self._offset}")

    def records(self, rows: Iterable[Row]) -> list[Record]:
        found = []
        for row in rows:
            line = next(read_lines(self._path, row.at, MAX_LINE_BYTES), None)
            if line is None or line.record is None or line.record["id"] != row.id:
                raise InputError("The run was rewritten just now, as a resume does. Reload the page.")
            found.append(line.record)
        return found

    def _reset(self, inode: int) -> None:
        self._inode, self._offset, self._damaged, self._last_line = inode, 0, 0, b""
        self._rows: list[Row] = []
        self._shared: dict[Calls, Calls] = {}
        self._asked: dict[str, int] = {}

    def _read_new_lines(self) -> float:
        deadline = time.monotonic() + SLICE_S
        with self._path.open("rb") as file:
            found, last = os.fstat(file.fileno()), self._last_line
            # A resume replaces the file, and the new one may get an inode that was seen before.
            if (
                found.st_ino != self._inode
                or os.pread(file.fileno(), len(last), self._offset - len(last)) != last
            ):
                self._reset(found.st_ino)
        for line in read_lines(self._path, self._offset, MAX_LINE_BYTES):
            if line.is_unfinished and len(line.data) < MAX_LINE_BYTES:
                break
            try:
                self._rows.append(self._row(line.record))
            except (AttributeError, LookupError, TypeError, OverflowError):
                self._damaged += bool(line.data.strip())
            self._offset, self._last_line = line.end, line.data
            if time.monotonic() > deadline and self._offset < found.st_size:
                return self._offset / found.st_size
        return 1.0

    def _row(self, record: Any) -> Row:
        name, asked, scores = record["id"], record.get("input") or {}, record.get("scores") or {}
        score, step = scores.get("reward", scores.get("score")), record.get("step")
        question = asked.get("question", "")
        words = f"{name + ' '}{str(question)[:300]}"
        if objects := (record.get("output") or {}).get("objects"):
            words += " ".join(["", *{found["label"] for found in objects}])
        calls = frozenset((str(call["name"])[:100], str(call["outcome"])) for call in record.get("calls", ()))
        group = asked.get("question_id") if "repeat" in asked else None
        pair = f"{name} {asked.get('fingerprint')}"  # two tables may give one id to different questions
        if "group" in record:  # a rollout's id is random, so it is the n-th try at its question
            about = str(hash((str(question), str(record.get("images", ())[:1]))))
            self._asked[about] = tries = self._asked.get(about, 0) + 1
            group, pair = f"{step}/{record['group']}", f"{about}/{tries}"
        return Row(
            at=self._offset,
            id=name,
            result=("right" if scores["passed"] else "wrong")
            if "passed" in scores
            else str(record["status"]),
            score=float(score) if isinstance(score, int | float) and abs(score) < 1e100 else None,
            calls=self._shared.setdefault(calls, calls),
            step=step if isinstance(step, int) else None,
            is_validation=bool(asked.get("validation")),
            group=None if group is None else str(group),
            pair=pair,
            words=words.lower(),
        )
