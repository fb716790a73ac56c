"""How much memory a worker uses. A thread measures it, so that no call waits for that."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time

import psutil

from toolshed.runtime.transport.messages import Usage

_EVERY_S = 0.5
_GPU_EVERY_S = 10.0
_MOST_SHARE = 0.02  # of one core, which measuring hundreds of child processes would otherwise pass


class UsageMeter:
    """Create it once the tool has loaded. What the tool holds by then does not count as sessions' memory."""

    def __init__(self, has_sessions: bool) -> None:
        self._process = psutil.Process()
        self._has_sessions = has_sessions
        self._has_gpu = bool(os.environ.get("CUDA_VISIBLE_DEVICES"))
        self._at_load = self._memory() if has_sessions else 0
        self._gpu_peak = 0
        self._fresh: Usage | None = None
        #: By episode, how much this process has grown during the calls of its session.
        self.growth: dict[str, int] = {}
        if has_sessions or self._has_gpu:
            threading.Thread(target=self._keep_measuring, name="toolshed-usage", daemon=True).start()

    def resident_bytes(self) -> int:
        return int(self._process.memory_info().rss)

    def take(self) -> Usage | None:
        """The latest measurement, or None if it has been taken already."""
        usage, self._fresh = self._fresh, None
        if usage is None or not self.growth:
            return usage
        return usage._replace(largest_session=max(reversed(self.growth), key=self.growth.__getitem__))

    def _keep_measuring(self) -> None:
        gpu_read_at = -_GPU_EVERY_S
        while True:
            started = time.thread_time()
            if self._has_gpu and time.monotonic() - gpu_read_at > _GPU_EVERY_S:
                gpu_read_at = time.monotonic()
                held = _gpu_bytes_from_driver({each.pid for each in self._family()})
                self._gpu_peak = max(self._gpu_peak, _gpu_peak(held))
            self._gpu_peak = max(self._gpu_peak, _gpu_peak(0))
            memory = max(0, self._memory() - self._at_load) if self._has_sessions else 0
            self._fresh = Usage(memory, self._gpu_peak)
            time.sleep(max(_EVERY_S, (time.thread_time() - started) / _MOST_SHARE))

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error, OSError):
            return [self._process, *self._process.children(recursive=True)]
        return [self._process]

    def _memory(self) -> int:
        """That of the worker and its descendants, with each shared page counted once."""
        return sum(map(_own_share, self._family()))


def _own_share(process: psutil.Process) -> int:
    """A process's share of anonymous memory. Mapped payloads and weight files are not the sessions'."""
    with contextlib.suppress(OSError), open(f"/proc/{process.pid}/smaps_rollup") as lines:
        for line in lines:
            if line.startswith("Pss_Anon:"):
                return int(line.split()[1]) * 1024
    with contextlib.suppress(psutil.Error, OSError):  # not Linux, or a process that may not be inspected
        memory = process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0


def _gpu_peak(held: int) -> int:
    """The peak in bytes, given what the driver says that the worker holds now.

    The driver's figure includes the CUDA context and other libraries, but misses a peak between two readings.
    PyTorch knows the peak of its own allocator, so what that has given back since is added.
    """
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    with contextlib.suppress(RuntimeError, AttributeError):  # a broken device, or torch is half imported
        if cuda is not None and cuda.is_initialized():
            devices = range(cuda.device_count())
            peak, now = sum(map(cuda.max_memory_reserved, devices)), sum(map(cuda.memory_reserved, devices))
            return int(peak + max(0, held - now))
    return held


def _gpu_bytes_from_driver(pids: set[int]) -> int:
    """0 where the driver does not know these processes, as in a container with its own process ids."""
    command = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return 0
    rows = (line.replace(" ", "").partition(",") for line in output.splitlines())
    ours = set(map(str, pids))
    return sum(int(mib) * 2**20 for pid, _, mib in rows if pid in ours and mib.isdecimal())
