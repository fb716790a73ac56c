"""SFT in several processes on one machine, with the batch that one process would have.

Run as a module, this is one of those processes.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil

from toolshed.errors import ConfigError, StartError, ToolshedError
from toolshed.model_server import guard


def is_one_of_several() -> bool:
    """Whether a launcher, ours or the user's own, has started this process."""
    return "LOCAL_RANK" in os.environ


def split_batch(per_device: int, accumulation: int, processes: int) -> dict[str, int]:
    """Each process's settings. None takes more examples at once than one process would have."""
    whole = per_device * accumulation
    share, left_over = divmod(whole, processes)
    if left_over:
        fitting = ", ".join(str(count) for count in range(1, min(whole, 64) + 1) if whole % count == 0)
        raise ConfigError(
            f"A step has {whole} examples (per_device_train_batch_size x gradient_accumulation_steps), "
            f"which {processes} processes cannot share equally. Change the batch, or use {fitting} GPUs."
        )
    at_once = max(size for size in range(1, per_device + 1) if share % size == 0)
    return {"per_device_train_batch_size": at_once, "gradient_accumulation_steps": share // at_once}


def run_in_processes(count: int, function: Callable[..., object], arguments: Mapping[str, Any]) -> None:
    """Call a function in each of `count` processes, which end with this one however it ends."""
    cores = len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1
    defaults = {"OMP_NUM_THREADS": str(max(1, cores // count))}
    defaults |= {"GLOO_SOCKET_IFNAME": "lo"} if psutil.LINUX else {}
    with tempfile.TemporaryDirectory(prefix="toolshed-sft-") as folder:
        Path(folder, "call").write_bytes(pickle.dumps((function, dict(arguments))))
        torchrun = [sys.executable, "-P", "-m", "torch.distributed.run", "--standalone"]
        torchrun += ["--local-addr=127.0.0.1", f"--nproc-per-node={count}", "--no-python"]
        each = [sys.executable, "-P", "-m", __name__, folder]
        command = [sys.executable, "-P", guard.__file__, str(os.getpid()), *torchrun, *each]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=defaults | os.environ) as process:
            try:
                status = process.wait()
            except BaseException:
                process.terminate()
                raise
        for report in sorted(Path(folder).glob("error-*"), key=lambda path: path.stat().st_mtime_ns):
            raise pickle.loads(report.read_bytes())  # the first, since the others fail because of it
    if status:
        raise StartError(f"Training in {count} processes ended with status {status}. Their output is above.")


def _main(folder: Path) -> None:
    function, arguments = pickle.loads((folder / "call").read_bytes())
    try:
        function(**arguments)
    except Exception as error:
        rank = os.environ["LOCAL_RANK"]
        other = StartError(f"Training failed in process {rank}: {type(error).__name__}: {error}")
        draft = folder / f"draft-{rank}"  # the launcher may end this process at any moment
        draft.write_bytes(pickle.dumps(error if isinstance(error, ToolshedError) else other))
        draft.rename(folder / f"error-{rank}")
        raise
    if (distributed := sys.modules["torch"].distributed).is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
