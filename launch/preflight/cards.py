"""Trying an environment's PyTorch on this machine's cards, alone and together."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass

from toolshed._util.host import cuda
from toolshed.errors import StartError

_PATIENCE_S = 300
#: Each process adds its rank to a sum of 4 MB, which is too large for NCCL's path for small messages.
_ALL_REDUCE = """
import os, sys, torch, torch.distributed as group
backend, rank, count = sys.argv[1], int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = "cpu" if backend == "gloo" else f"cuda:{os.environ['LOCAL_RANK']}"
if backend == "nccl":
    torch.cuda.set_device(device)
group.init_process_group(backend)
values = torch.full((2**20,), rank + 1.0, device=device)
group.all_reduce(values)
if not (values == count * (count + 1) / 2).all():
    sys.exit(f"The sum came back as {values[0].item()}.")
group.destroy_process_group()
"""


def try_cuda(python: str) -> str:
    """What this Python's PyTorch did on every card. Raises StartError with the cause and the fix."""
    ran = subprocess.run(
        [os.path.expanduser(python), "-P", cuda.__file__],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_PATIENCE_S,
    )
    last_line = (ran.stderr if ran.returncode else ran.stdout).strip().rpartition("\n")[2]
    if ran.returncode:
        raise StartError(last_line or f"{python} ended with status {ran.returncode}.")
    return last_line


@dataclass(frozen=True)
class AllReduce:
    """One sum over `per_node` processes on each of `nodes` machines, which meet at `host:port`."""

    python: str
    nodes: int
    per_node: int
    host: str
    port: int
    backend: str = "nccl"

    def run(self, node: int) -> None:
        """Do one machine's part. Raises StartError if a process fails, or waits for ever."""
        meeting = {
            "MASTER_ADDR": self.host,
            "MASTER_PORT": self.port,
            "WORLD_SIZE": self.nodes * self.per_node,
        }
        with tempfile.TemporaryFile("w+", errors="replace") as log, contextlib.ExitStack() as stack:
            processes = []
            for local in range(self.per_node):
                own = meeting | {"RANK": node * self.per_node + local, "LOCAL_RANK": local}
                process = subprocess.Popen(
                    [os.path.expanduser(self.python), "-P", "-c", _ALL_REDUCE, self.backend],
                    env={"NCCL_DEBUG": "WARN", **os.environ}
                    | {key: str(value) for key, value in own.items()},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
                processes.append(stack.enter_context(process))
                stack.callback(process.kill)
            deadline = time.monotonic() + _PATIENCE_S
            while None in (ends := [each.poll() for each in processes]) and not any(ends):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.2)
            if set(ends) != {0}:
                log.seek(0)
                what = "failed" if any(ends) else f"did not end within {_PATIENCE_S} s"
                tail = log.read()[-600:].strip()
                raise StartError(
                    f"A sum over the cards {what}. Between nodes, check cluster.interface and the site's "
                    f"NCCL_* settings; within one, /dev/shm and NCCL_P2P_DISABLE=1.\n{tail}"
                )
