"""A run folder that every rollout process of a trainer appends to, and that one of them traces."""

from __future__ import annotations

import atexit
import logging
import threading
import time
import uuid
from typing import Any, NamedTuple

from toolshed._util.files import plain, write_json
from toolshed.errors import ConfigError
from toolshed.records import RunFolder, redact
from toolshed.records.lock import FolderLock
from toolshed.records.shared import SharedWriter
from toolshed.sdk.spec import schema_hash
from toolshed.tracing import Tracer, open_tracer
from toolshed.tracing.steps import summarize

from ._settings import Settings
from ._tools import Tools

log = logging.getLogger(__name__)
_LOCK_RETRY_S = 30.0


class _Sending(NamedTuple):
    lock: FolderLock
    tracer: Tracer


class Recording:
    """Whichever process holds the lock of `tracing/` runs the senders. Another takes over if it dies."""

    def __init__(self, settings: Settings, tools: Tools) -> None:
        assert settings.out is not None
        self._run = RunFolder(settings.out.expanduser().absolute())
        self._tracing, self._config = settings.tracing, plain(redact(settings.model_dump()))
        info = {"pipeline": "rollouts", "settings": {"pipeline": "rollouts"}, "schemas": tools.schemas}
        info |= {"schema_hash": schema_hash(tools.schemas), "tools": redact(tools.toolkit.versions())}
        info["prompt"] = settings.changed().model_dump(mode="json")
        self._writer = SharedWriter(self._run, self._config, info)
        self._sending: _Sending | None = None
        self._locking = threading.Lock()
        self._next_try = 0.0
        self._written = 0
        atexit.register(self.close)

    def add(self, record: dict[str, Any]) -> None:
        """Blocks. A full disk costs records, not the training run."""
        name = f"{record['step']}/{record['group']}/{uuid.uuid4().hex[:8]}"
        try:
            self._writer.append({"id": name, **record})
        except OSError as error:
            log.warning("The rollout %s is not recorded in %s: %s", name, self._run.path, error)
            return
        self._written += 1
        if self._sending:
            self._sending.tracer.record(record)
        elif self._tracing.backends:
            self._try_to_send()

    def close(self) -> None:
        if self._written and self._run.exists():
            self._written = 0
            write_json(self._run.path / "summary.json", summarize(self._run))
        with self._locking:
            sending, self._sending, self._next_try = self._sending, None, 0.0
        if sending:
            sending.tracer.finish()
            sending.lock.release()

    def _try_to_send(self) -> None:
        if time.monotonic() < self._next_try or not self._locking.acquire(blocking=False):
            return
        try:
            self._next_try = time.monotonic() + _LOCK_RETRY_S
            (folder := self._run.path / "tracing").mkdir(exist_ok=True)
            self._sending = _Sending(
                FolderLock(folder), open_tracer(self._tracing, self._run.path, self._config)
            )
        except (ConfigError, OSError):  # another process holds the lock
            pass
        finally:
            self._locking.release()
