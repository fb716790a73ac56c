"""Writing a run folder."""

from __future__ import annotations

import contextlib
import datetime
import importlib.metadata
import os
import platform
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import yaml

from toolshed._util.files import plain, replacing, to_json, write_json
from toolshed._util.redaction import redact
from toolshed._version import __version__
from toolshed.errors import ConfigError
from toolshed.records.folder import RunFolder
from toolshed.records.lock import FolderLock
from toolshed.records.resume import check_resume
from toolshed.records.shapes import FORMAT_VERSION, Record

_PACKAGES = ("ray", "numpy", "pillow", "torch", "transformers", "openai", "anthropic")
_SYNC_EVERY_S = 1.0


class RunWriter:
    """The one writer of a run folder: a context manager that holds its lock and resumes what is there.

    Only `ok` records stay. Damaged lines and other records move to `retried.jsonl`, so that their samples can
    be tried again and `records.jsonl` still has each sample once. A failed sample that had side effects stays
    too, unless `repeat_side_effects` is set.

    Args:
        run: The folder; it is made if need be.
        config: The resolved config, which is saved without its secrets.
        info: Entries for `run.json`. `toolshed.records.resume` compares them with those that are there.
        is_stale: Tells whether an `ok` record must be made again, because its input has changed.

    Attributes:
        done: The ids in `records.jsonl`.
        retried: The ids whose earlier records were set aside.
    """

    def __init__(
        self,
        run: RunFolder,
        config: Mapping[str, Any],
        info: Mapping[str, Any],
        is_stale: Callable[[Record], bool] = lambda record: False,
        repeat_side_effects: bool = False,
    ) -> None:
        self.run = run
        self.done: set[str] = set()
        self.retried: set[str] = set()
        self._thread_lock = threading.Lock()
        self._synced = time.monotonic()
        with contextlib.ExitStack() as stack:
            try:
                run.path.mkdir(parents=True, exist_ok=True)
                self._lock = FolderLock(run.path)
            except OSError as error:
                raise ConfigError(f"Cannot write to {run.path}: {error}. Give another out=DIR.") from error
            stack.callback(self._lock.release)
            accept_changes = config.get("accept_changes") is True
            describe_run(run, config, check_resume(run, {"settings": {}, **info}, accept_changes, is_stale))
            for draft in (*run.path.glob(".*.draft"), *run.path.glob("blobs/.*.draft")):
                draft.unlink(missing_ok=True)
            self._set_aside(is_stale, repeat_side_effects)
            self._file = stack.enter_context(run.records_path.open("ab"))
            stack.callback(lambda: os.fsync(self._file.fileno()))
            self._cleanup = stack.pop_all()

    def append(self, record: Mapping[str, Any]) -> Record:
        """Store a record's images, then the record; give it back as saved. Blocks, and is thread-safe."""
        saved: Record = plain(record, self.run.blobs.put_with_depth)
        line = to_json(saved) + b"\n"
        with self._thread_lock:
            self._lock.confirm()
            if saved["id"] in self.done:
                raise ValueError(f"{saved['id']!r} is already recorded.")
            self._file.write(line)
            self._file.flush()
            self.done.add(saved["id"])
            if time.monotonic() - self._synced > _SYNC_EVERY_S:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        return saved

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._thread_lock:
            self._cleanup.close()

    def _set_aside(self, is_stale: Callable[[Record], bool], repeat_side_effects: bool) -> None:
        def stays(record: Record) -> bool:
            if record["status"] == "ok":
                return not is_stale(record)
            return bool(record.get("had_side_effects")) and not repeat_side_effects

        dropped: set[int] = set()
        line = b"\n"
        for number, (line, record) in enumerate(self.run.lines()):  # noqa: B007 - the last is looked at below
            if record and record["id"] not in self.done and stays(record):
                self.done.add(record["id"])
            else:
                dropped.add(number)
                self.retried.update([record["id"]] if record else [])
        if not dropped and line.endswith(b"\n"):
            return
        path = self.run.records_path
        with (
            replacing(path) as kept,
            path.with_name("retried.jsonl").open("ab") as aside,
            path.open("rb") as old,
        ):
            for number, line in enumerate(old):
                (aside if number in dropped else kept).write(line.removesuffix(b"\n") + b"\n")


def describe_run(run: RunFolder, config: Mapping[str, Any], info: Mapping[str, Any]) -> None:
    """Write `run.json` and `config.yaml`, and mark the run as under way."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    created = run.info().get("created_at", now) if run.exists() else now
    head = {"format_version": FORMAT_VERSION, "created_at": created, "packages": _packages()}
    write_json(run.path / "run.json", head | {key: info[key] for key in info if key not in head})
    with replacing(run.path / "config.yaml") as file:
        yaml.safe_dump(plain(redact(config)), file, encoding="utf-8", allow_unicode=True, sort_keys=False)
    (run.path / "blobs").mkdir(exist_ok=True)
    (run.path / "summary.json").unlink(missing_ok=True)


def amend_run(run: RunFolder, **entries: Any) -> None:
    """Add or replace entries of `run.json`. Only the holder of the folder's lock may."""
    write_json(run.path / "run.json", run.info() | entries)


def _packages() -> dict[str, str]:
    found = {"python": platform.python_version(), "toolshed": __version__}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found
