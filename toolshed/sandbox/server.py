"""The first process of a sandbox. It imports NumPy once, then forks a confined interpreter on request.

It never sees code or data, so a fork inherits nothing from an earlier one. As process 1 of its own
namespace it cannot be signalled by them, and its exit ends them all.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
import time
import traceback
from types import SimpleNamespace
from typing import NoReturn

from toolshed.sandbox import interpreter
from toolshed.sandbox.protocol import MAX_FILES, Command
from toolshed.sandbox.seccomp import Filter
from toolshed.values.safe import MB

_NOBODY = 65534
_SIGNALS = {Command.PAUSE: signal.SIGSTOP, Command.RESUME: signal.SIGCONT, Command.INTERRUPT: signal.SIGINT}


class Server:
    def __init__(self, control: socket.socket, limits: SimpleNamespace, allowed_calls: Filter | None) -> None:
        self._control, self._limits = control, limits
        self._filter = allowed_calls  # None without a sandbox
        self._child = 0
        self._running = self._tmp_overflowed = False

    def serve(self) -> None:
        self._control.sendall(b"{}\n")
        try:
            while self._step():
                pass
        finally:
            self._signal(signal.SIGKILL)

    def _step(self) -> bool:
        watching = self._running and self._filter is not None
        if watching and self._tmp_is_over_limit():
            self._tmp_overflowed = True
            self._signal(signal.SIGKILL)
        if not select.select([self._control], [], [], 0.05 if watching else None)[0]:
            return True
        data, descriptors, _, _ = socket.recv_fds(self._control, 1, 3)
        if not data:
            return False
        command = Command(data)
        self._running = command in (Command.OPEN, Command.RESUME, Command.INTERRUPT)
        if command is Command.OPEN:
            self._open(descriptors)
        elif command in _SIGNALS:
            self._signal(_SIGNALS[command])
        else:
            self._end(wait_s=2 if command is Command.COLLECT else 0)
        return True

    def _open(self, descriptors: list[int]) -> None:
        self._tmp_overflowed = False
        self._child = os.fork()
        if not self._child:
            self._become_interpreter(*descriptors)
        with contextlib.suppress(OSError):  # both sides set the group, so that it exists before any signal
            os.setpgid(self._child, self._child)
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_interpreter(self, channel: int, stdout: int, stderr: int) -> NoReturn:
        try:
            os.setpgid(0, 0)
            self._control.close()
            stdin = os.open(os.devnull, os.O_RDONLY)  # an inherited one shares its flags with other forks
            for source, target in ((stdin, 0), (stdout, 1), (stderr, 2)):
                os.dup2(source, target)
                os.close(source)
            os.set_inheritable(channel, False)
            connection = socket.socket(fileno=channel)
            self._confine()
            interpreter.serve(connection, self._limits, self._filter is not None)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _confine(self) -> None:
        _lower(resource.RLIMIT_CORE, 0)
        if sys.platform == "linux":
            _lower(resource.RLIMIT_AS, self._limits.memory_mb * MB)
        if self._filter is not None:
            _lower(resource.RLIMIT_NPROC, self._limits.max_tasks + 1)  # the server counts too
            _lower(resource.RLIMIT_FSIZE, self._limits.tmp_mb * MB)
            _lower(resource.RLIMIT_NOFILE, 128)
            self._filter.load()

    def _signal(self, number: int) -> None:
        if self._child:  # the filter lets nothing leave the group
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child, number)

    def _end(self, wait_s: float) -> None:
        """Kill the interpreter and all that it started. Report its status if it had ended by itself."""
        status, deadline = None, time.monotonic() + wait_s
        while status is None and time.monotonic() < deadline:
            ended, code = os.waitpid(self._child, os.WNOHANG)
            if ended:
                status = os.waitstatus_to_exitcode(code)
            else:
                time.sleep(0.002)
        self._signal(signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        self._child = 0
        clean = self._filter is None or _empty_tmp()
        report = {"status": status, "tmp_overflowed": self._tmp_overflowed, "clean": clean}
        self._control.sendall(json.dumps(report).encode() + b"\n")

    def _tmp_is_over_limit(self) -> bool:
        """The mount has no limit on the number of files, nor on their size before bubblewrap 0.7."""
        use = os.statvfs("/tmp")
        size = (use.f_blocks - use.f_bfree) * use.f_frsize
        return use.f_files - use.f_ffree > MAX_FILES or size > self._limits.tmp_mb * MB


def _lower(limit: int, value: int) -> None:
    hard = resource.getrlimit(limit)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))


def _empty_tmp() -> bool:
    """Whether /tmp is as new again. If not, the host replaces the whole sandbox."""
    try:
        if os.stat("/tmp").st_uid == os.getuid():
            os.chmod("/tmp", 0o1777)
        for entry in list(os.scandir("/tmp")):
            (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
        os.utime("/tmp")
    except (OSError, RecursionError):
        return False
    return True


def give_up_root() -> None:
    """The kernel lets root start processes past any limit."""
    if os.getuid() == 0:
        with contextlib.suppress(OSError):  # a rootless container's root is an ordinary user already
            os.setgroups([])
            os.setgid(_NOBODY)
            os.setuid(_NOBODY)
    before = resource.getrlimit(resource.RLIMIT_NPROC)
    resource.setrlimit(resource.RLIMIT_NPROC, (0, before[1]))
    try:
        if not os.fork():
            os._exit(0)
    except BlockingIOError:
        resource.setrlimit(resource.RLIMIT_NPROC, before)
    else:
        sys.exit("this system does not enforce the limit on processes for this user")


def main(control: int, limits: dict[str, object], confined: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if confined:
        give_up_root()
    settings = SimpleNamespace(**limits)
    allowed_calls = Filter(settings.child_processes) if confined else None
    server = Server(socket.socket(fileno=control), settings, allowed_calls)
    gc.freeze()  # a fork then copies fewer pages
    server.serve()
