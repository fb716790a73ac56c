"""Timing commands on a shared machine, whose speed drifts by more than they differ. Linux only."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence

_TURN_S = 0.5  # far shorter than the drift, and far longer than it takes to refill the CPU's caches


def time_in_turns(*commands: Sequence[str]) -> list[float]:
    """The seconds that each takes from start to exit, with the others stopped whenever it runs.

    This suits commands that compute all the time, in one process. A child process, a sleep or a wait for the
    disk would go on during another's turn.
    """
    seconds = [0.0] * len(commands)
    with contextlib.ExitStack() as stack:
        running = {}
        for number, command in enumerate(commands):
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            started = time.perf_counter()
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
            running[number] = process, log, os.pidfd_open(process.pid)
            stack.callback(os.close, running[number][2])
            process.send_signal(signal.SIGSTOP)
            seconds[number] += time.perf_counter() - started
        while running:
            for number, (process, log, ending) in list(running.items()):
                seconds[number] += _turn(process, ending)
                if process.poll() is not None:
                    del running[number]
                if process.returncode:
                    log.seek(0)
                    raise RuntimeError(log.read())
    return seconds


def _turn(process: subprocess.Popen[bytes], ending: int) -> float:
    """`ending` is a file descriptor that becomes readable when the process ends."""
    started = time.perf_counter()
    process.send_signal(signal.SIGCONT)
    if process.returncode is None:
        select.select([ending], [], [], _TURN_S)
    process.send_signal(signal.SIGSTOP)
    return time.perf_counter() - started
