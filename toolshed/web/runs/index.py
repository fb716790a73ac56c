"""What filters need of each record, kept up with a file that grows. Records stay on disk."""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from toolshed.errors import InputError
from toolshed.records import Record
from toolshed.records.lines import read_lines
from toolshed.results.tally import Tally
from toolshed.web.runs.rows import Calls, Row, row_of

MAX_LINE_BYTES = 64 * 2**20
#: One request reads for this long, so that a run of any size shows its first records at once.
SLICE_S = 0.25


class Snapshot(NamedTuple):
    rows: list[Row]
    read: float  # the share of the file that the rows cover
    damaged: int
    version: str  # changes with the rows


class RunIndex:
    """Thread-safe. Hold `lock` to read the attributes.

    Attributes:
        tally: Of an evaluation, what its figures are made from.
        calls: Of an evaluation, the number of calls by function and outcome.
    """

    def __init__(self, path: Path, is_evaluation: bool, lock: threading.RLock) -> None:
        self.is_evaluation = is_evaluation
        self._path, self._lock = path, lock
        self._summary: dict[str, Any] | None = None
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
            return self.snapshot()._replace(read=read)

    def snapshot(self) -> Snapshot:
        """What has been read so far."""
        with self._lock:
            return Snapshot(list(self._rows), 1.0, self._damaged, f"{self._inode}-{self._offset}")

    def remembered(self, summarize: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The result of `summarize`, which runs under the lock, and again only once there are new rows."""
        with self._lock:
            self._summary = self._summary or summarize()
            return self._summary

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
        self._summary = None
        self.tally = Tally()
        self.calls: Counter[tuple[str, str]] = Counter()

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
                self._add(line.record)
            except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
                self._damaged += bool(line.data.strip())
            self._offset, self._last_line = line.end, line.data
            if time.monotonic() > deadline and self._offset < found.st_size:
                return self._offset / found.st_size
        return 1.0

    def _add(self, record: Any) -> None:
        row = row_of(record, self._offset, self.is_evaluation)
        if self.is_evaluation:
            self.tally.add(record)
            self.calls.update((call["name"], call["outcome"]) for call in record["calls"])
        self._rows.append(row._replace(calls=self._shared.setdefault(row.calls, row.calls)))
        self._summary = None
