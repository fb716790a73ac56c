"""Runs a server for as long as its owner lives, and leaves none of the server's processes behind.

Usage: python -P guard.py OWNER_PID COMMAND...
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time

import psutil

GRACE_S = 10.0
_PR_SET_CHILD_SUBREAPER = 36


def main(owner: int, command: list[str]) -> int:
    if sys.platform == "linux":  # a worker that outlives the server becomes our child, not init's
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, frame: signals.append(number))
    for number in (signal.SIGUSR1, signal.SIGUSR2):  # Slurm's warnings are for the owner
        signal.signal(number, signal.SIG_IGN)
    server = subprocess.Popen(command)
    while server.poll() is None and not signals and os.getppid() == owner:
        time.sleep(0.1)
    status = server.returncode or 0
    _end_descendants()
    return status if status >= 0 else 128 - status


def _end_descendants() -> None:
    for attempt in range(4):  # a dying process may start another
        if not (left := psutil.Process().children(recursive=True)):
            return
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal.SIGKILL if attempt else signal.SIGTERM)
        psutil.wait_procs(left, timeout=2.0 if attempt else GRACE_S)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
