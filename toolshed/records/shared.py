"""Writing a run folder from many processes, as a trainer's rollout workers do."""

from __future__ import annotations

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from toolshed._util.files import plain, to_json
from toolshed.errors import ConfigError
from toolshed.records.folder import RunFolder
from toolshed.records.lines import read_lines
from toolshed.records.resume import check_resume
from toolshed.records.shapes import Record
from toolshed.records.writer import describe_run


class SharedWriter:
    """Appends under a lock that it holds for one record. Unlike `RunWriter`, it keeps every record."""

    def __init__(self, run: RunFolder, config: Mapping[str, Any], info: Mapping[str, Any]) -> None:
        self.run = run
        self._thread_lock = threading.Lock()
        try:
            run.path.mkdir(parents=True, exist_ok=True)
            with self._locked():
                describe_run(run, config, check_resume(run, {"settings": {}, **info}))
        except OSError as error:
            raise ConfigError(f"Cannot write to {run.path}: {error}. Give another out=DIR.") from error

    def append(self, record: Mapping[str, Any]) -> Record:
        """Store a record's images, then the record; give it back as saved. Blocks, and is thread-safe."""
        saved: Record = plain(record, self.run.blobs.put_with_depth)
        line = to_json(saved) + b"\n"
        # Opened inside the lock, so that NFS learns the file's present length.
        with self._locked(), self.run.records_path.open("a+b") as file:
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # a killed writer left half a line
                file.truncate(max(each.offset for each in read_lines(self.run.records_path)))
            file.write(line)
            (self.run.path / "summary.json").unlink(missing_ok=True)
        return saved

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._thread_lock, (self.run.path / ".append.lock").open("ab") as file:
            with contextlib.suppress(OSError):  # Lustre without locks still appends in one piece
                fcntl.flock(file, fcntl.LOCK_EX)
            yield
