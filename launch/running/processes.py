"""Child processes that cannot outlive their parent."""

from __future__ import annotations

import contextlib
import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> None:
    """Keep every descendant in this process's tree, which is how Slurm finds them when it has no cgroups."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def start_module(module: str, arguments: Sequence[object], environment: Mapping[str, str]) -> psutil.Popen:
    """`python -m module`. It ignores Slurm's warning signal, which is this process's to answer."""
    prctl = ctypes.CDLL(None).prctl

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)

    command = [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)]
    return psutil.Popen(command, env=dict(environment), stdin=subprocess.DEVNULL, preexec_fn=prepare)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end_processes(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 10
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def end_descendants() -> None:
    for _ in range(3):  # one may have forked while the list was made
        end_processes(psutil.Process().children(recursive=True))
