"""One writer per run folder, also across the hosts of a shared file system.

`flock` does the work, and the kernel drops it when its holder dies. Some cluster file systems lack it or keep
it per host, so the holder also writes its host and process into the file, and touches it every few seconds
as a heartbeat.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import psutil

from toolshed.errors import ConfigError

HEARTBEAT_S = 2.0
#: A lock file that nobody has touched for this long was left by a dead process.
LEASE_S = 20.0
#: How long a requeued job waits for its previous run's lock. NFS frees a dead host's in about 90 s.
REQUEUE_WAIT_S = 180.0


class FolderLock:
    """Takes the lock on creation, or raises `ConfigError` naming its holder."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ".lock"
        self._own_details = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "born": psutil.Process().create_time(),
            "job": os.environ.get("SLURM_JOB_ID"),
            "restart": int(os.environ.get("SLURM_RESTART_COUNT") or 0),
            "id": uuid.uuid4().hex,
        }
        self._released = threading.Event()
        self._lost = False
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            self._acquire()
        except BaseException:
            os.close(self._file)
            raise
        self._heartbeat = threading.Thread(
            target=self._send_heartbeats, name="toolshed-run-lock", daemon=True
        )
        self._heartbeat.start()

    def confirm(self) -> None:
        """Raise if another process took the folder while this one was suspended."""
        if self._lost:
            raise self._busy_error(self._holder())

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        if not self._lost:
            os.ftruncate(self._file, 0)
        os.close(self._file)

    def _acquire(self) -> None:
        deadline = time.monotonic() + REQUEUE_WAIT_S
        while (flocked := self._flock()) is False:
            holder = self._holder()
            # A holder clears its details just before it lets go.
            is_leaving = self._is_this_job_before_requeue(holder) if holder else self._own_details["restart"]
            if not is_leaving or time.monotonic() > deadline:
                raise self._busy_error(holder)
            time.sleep(0.2)
        holder = self._holder()
        if holder and not self._is_this_job_before_requeue(holder):
            if holder.get("host") != self._own_details["host"]:
                alive = self._has_heartbeat()
            else:
                alive = not flocked and _is_running(holder)
            if alive:
                raise self._busy_error(holder)
        os.ftruncate(self._file, 0)
        os.pwrite(self._file, json.dumps(self._own_details).encode(), 0)
        os.fsync(self._file)

    def _flock(self) -> bool | None:
        """Whether the lock was free; None on a file system without locks."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        except OSError:
            return None
        return True

    def _is_this_job_before_requeue(self, holder: dict[str, Any]) -> bool:
        same_job = self._own_details["job"] is not None and holder.get("job") == self._own_details["job"]
        return same_job and bool(holder.get("restart", 0) < self._own_details["restart"])

    def _has_heartbeat(self) -> bool:
        first = self._modified_at()
        # Hosts' clocks differ, so only a very old heartbeat is trusted without watching it.
        if time.time() - first > 30 * LEASE_S:
            return False
        deadline = time.monotonic() + LEASE_S
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_S / 4)
            if self._modified_at() != first:
                return bool(self._holder())
        return False

    def _modified_at(self) -> float:
        with self._path.open("rb") as file:  # opening makes NFS ask the server
            return os.fstat(file.fileno()).st_mtime

    def _holder(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _send_heartbeats(self) -> None:
        while not self._released.wait(HEARTBEAT_S):
            if self._holder().get("id", self._own_details["id"]) != self._own_details["id"]:
                self._lost = True
                return
            with contextlib.suppress(OSError):
                os.utime(self._file)

    def _busy_error(self, holder: dict[str, Any]) -> ConfigError:
        who = f"Process {holder.get('pid')} on {holder.get('host')}" if holder else "Another process"
        job = f" (Slurm job {holder['job']})" if holder.get("job") else ""
        return ConfigError(
            f"{who}{job} is writing to {self._path.parent}. Wait for it, stop it, or give another out=DIR."
        )


def _is_running(holder: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(holder["pid"])
        return bool(abs(process.create_time() - holder["born"]) < 2 and process.status() != "zombie")
    except (psutil.Error, KeyError):
        return False
