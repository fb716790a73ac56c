"""Results of pure calls on disk, for sweeps and later epochs.

Several jobs may share the folder, also over NFS, with no lock: an entry appears by an atomic rename and
carries a checksum, so a reader finds it whole or not at all.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
import os
import threading
import uuid
from pathlib import Path

from toolshed.tool_result import Outcome
from toolshed.values.trusted import Buffer, hash_bytes

log = logging.getLogger(__name__)


class DiskCache:
    """Entries by key. Past `max_bytes`, those not read for longest are deleted."""

    def __init__(self, folder: Path, max_bytes: float) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._max_bytes = max_bytes
        self._written = max_bytes  # bytes since the last pruning; the first write prunes

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / key

    def get(self, key: str) -> tuple[Outcome, bytes, list[Buffer]] | None:
        try:
            with self._path(key).open("rb") as file:
                outcome, sizes, checksum = json.loads(file.readline())
                content = memoryview(file.read())
            ends = list(itertools.accumulate(sizes, initial=0))
            body, *buffers = [content[start:end] for start, end in itertools.pairwise(ends)]
        except (OSError, ValueError, TypeError):
            return None
        if hash_bytes(f"{key}{outcome}".encode(), body, *buffers) != checksum:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path(key))
        return outcome, bytes(body), [*buffers]

    def put(self, key: str, outcome: Outcome, body: bytes, buffers: list[Buffer]) -> None:
        chunks = [body, *buffers]
        sizes = [len(chunk) for chunk in chunks]
        header = json.dumps([outcome, sizes, hash_bytes(f"{key}{outcome}".encode(), *chunks)])
        path = self._path(key)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            path.parent.mkdir(exist_ok=True)
            with draft.open("wb") as file:
                file.writelines([header.encode(), b"\n", *chunks])
            draft.replace(path)
        except OSError as error:  # a full disk must not fail the call
            log.warning("The disk cache could not be written: %s", error)
            with contextlib.suppress(OSError):
                draft.unlink()
        self._written += sum(sizes)
        if self._written > self._max_bytes / 10:
            self._written = 0
            # On a large shared folder this takes long, and must not count against a call's time-out.
            threading.Thread(target=self.prune, daemon=True).start()

    def prune(self) -> None:
        entries = []
        for path in self._folder.glob("??/" + "[0-9a-f]" * 32 + "*"):
            with contextlib.suppress(OSError):  # another job may be pruning too
                stat = path.stat()
                entries.append((stat.st_mtime, stat.st_size, path))
        excess = sum(size for _, size, _ in entries) - 0.9 * self._max_bytes
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            excess -= size
            with contextlib.suppress(OSError):
                path.unlink()
