"""Processes in verl's environment."""

from __future__ import annotations

import collections
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from toolshed._util.host.proxies import without_loopback_proxy
from toolshed.errors import ConfigError, StartError
from toolshed.model_server import guard
from toolshed.records import redact_text
from toolshed.runtime.cluster.slurm import without_amd_masks
from toolshed.serving.http_connection import TOKEN_VARIABLE
from toolshed.tracing import TracingSettings


def find_python(given: str | None) -> str:
    if (found := shutil.which(os.path.expanduser(given or sys.executable))) is None:
        raise ConfigError(f"{given} is not a program. Give the Python that has verl.")
    return os.path.abspath(found)


def environment_for(python: str, traced: TracingSettings) -> dict[str, str]:
    wandb = {"ENTITY": traced.entity, "RUN_GROUP": traced.group, "MODE": traced.offline and "offline"}
    inherited = without_loopback_proxy(without_amd_masks(os.environ))
    environment = {"VLLM_NO_USAGE_STATS": "1", "PYTHONUNBUFFERED": "1", **inherited}
    for name in ("RAY_ADDRESS", TOKEN_VARIABLE):  # verl has its own cluster, and the tools their own token
        environment.pop(name, None)
    environment["PATH"] = os.pathsep.join([os.path.dirname(python), environment.get("PATH", "")])
    return environment | {f"WANDB_{name}": value for name, value in wandb.items() if value}


def guarded(command: list[str]) -> list[str]:
    """Under the guard, a command and all that it starts end with this process, however that ends."""
    return [sys.executable, "-P", guard.__file__, str(os.getpid()), *command]


def run_verl(command: list[str], environment: dict[str, str], log: Path) -> None:
    last: collections.deque[str] = collections.deque(maxlen=12)
    with (
        log.open("a", buffering=1) as file,
        subprocess.Popen(
            guarded(command),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=environment,
        ) as process,
    ):
        try:
            file.write(f"$ {redact_text(shlex.join(command))}\n")
            for line in process.stdout or ():
                file.write(line)
                sys.stderr.write(line)
                last.append(line)
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        raise StartError(f"verl ended with status {process.returncode}. The end of {log}:\n{''.join(last)}")
