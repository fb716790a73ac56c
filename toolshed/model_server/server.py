"""Start an engine's server, wait until it answers, and stop it."""

from __future__ import annotations

import contextlib
import http.client
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from toolshed._util.host.proxies import without_loopback_proxy
from toolshed.errors import ConfigError, StartError, unknown

from . import guard as guard_program

_HOST = "127.0.0.1"
#: Each engine's arguments up to the model, and its flag for the number of GPUs.
_ENGINES = {
    "sglang": (["-m", "sglang.launch_server", "--model-path"], "--tp-size"),
    "vllm": (["-m", "vllm.entrypoints.cli.main", "serve"], "--tensor-parallel-size"),
    "transformers": (["-m", "transformers.cli.transformers", "serve"], None),
}


class ModelServer:
    """An OpenAI-compatible server on loopback. It and its workers end with this process, however that ends.

    Example:
        with ModelServer("checkpoints/step-85", engine="sglang", cards=["6", "7"]) as server:
            client = openai.OpenAI(base_url=server.url, api_key="unused")

    Args:
        model: A checkpoint's folder or a hub id.
        engine: `sglang`, `vllm` or `transformers`.
        cards: Its CUDA_VISIBLE_DEVICES, over which the model is split. None keeps this process's.
        python: The Python of the engine's own environment; by default this one.
        args: More of the engine's flags, which win over the ones set here.
        start_timeout: Seconds within which it must answer.
        log: The file for its output; by default a temporary one.
    """

    def __init__(
        self,
        model: str,
        engine: str = "sglang",
        cards: Sequence[str] | None = None,
        python: str | None = None,
        args: Sequence[object] = (),
        start_timeout: float = 1200.0,
        log: str | os.PathLike[str] | None = None,
    ) -> None:
        if engine not in _ENGINES:
            raise ConfigError(unknown("engine", engine, _ENGINES))
        if isinstance(args, str):
            raise ConfigError(f"The engine's args must be a list, such as [--dtype, bfloat16], not {args!r}.")
        self.model, self.engine, self.cards = os.path.expanduser(model), engine, cards
        self.log = Path(log) if log else None
        self._python = os.path.expanduser(python) if python else None
        self._args, self._start_timeout = [str(arg) for arg in args], start_timeout
        self._port = 0
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self._port}/v1"

    @property
    def running(self) -> bool:
        return (guard := self._guard) is not None and guard.poll() is None

    def check(self) -> None:
        """Raise ConfigError if the engine or the checkpoint's folder is missing. Starts nothing."""
        if not self.model:
            raise ConfigError("Name the checkpoint: policy.model=FOLDER, or a hub id.")
        is_hub_id = self.model.count("/") <= 1 and not self.model.startswith((".", "/"))
        if not is_hub_id and not Path(self.model).exists():
            raise ConfigError(f"The checkpoint {self.model} does not exist.")
        if self.engine == "sglang" and ":" in self.model:
            raise ConfigError(
                f"SGLang reads a colon in {self.model} as an adapter's name. Rename the folder."
            )
        if self._python and not shutil.which(self._python):
            raise ConfigError(f"{self._python} is not a program. Give the Python that has {self.engine}.")
        if not self._python and importlib.util.find_spec(self.engine) is None:
            raise ConfigError(
                f"{self.engine} is not installed here. Give its environment with policy.python=PATH, or "
                f"choose another policy.engine ({', '.join(_ENGINES)})."
            )

    def try_engine(self) -> None:
        """Raise ConfigError unless the engine imports in its own environment."""
        command = [self._python or sys.executable, "-P", "-c", f"import {self.engine}"]
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        if ran.returncode:
            cause = ran.stderr.strip().rpartition("\n")[2]
            raise ConfigError(
                f"{command[0]} cannot import {self.engine} ({cause}). Give the Python that has it."
            )

    def start(self) -> Self:
        """Return once the server answers. Raises StartError, with the end of its log, if it does not."""
        self.check()
        self.stop()
        with socket.socket() as probe:
            probe.bind((_HOST, 0))
            self._port = probe.getsockname()[1]
        if self.log is None:
            self.log = Path(tempfile.mkdtemp(prefix="toolshed-server-")) / "server.log"
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._guard = guard = subprocess.Popen(
                [sys.executable, "-P", guard_program.__file__, str(os.getpid()), *self._command()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment(),
                start_new_session=True,
            )
        deadline = time.monotonic() + self._start_timeout
        try:
            while not self._answers():
                if guard.poll() is not None:
                    raise StartError(self.explain(f"ended with status {guard.returncode} before it answered"))
                if time.monotonic() > deadline:
                    late = f"did not answer within {self._start_timeout:g} s (start_timeout)"
                    raise StartError(self.explain(late))
                time.sleep(0.2)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """End the server and everything that it started. Safe to call twice."""
        guard, self._guard = self._guard, None
        if guard is not None:
            guard.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                guard.wait(2 * guard_program.GRACE_S)
            with contextlib.suppress(ProcessLookupError, PermissionError):  # in case the guard was killed
                os.killpg(guard.pid, signal.SIGKILL)
            guard.wait()

    def explain(self, what: str) -> str:
        """A message about the server, with the end of its log."""
        tail = b""
        if self.log is not None:
            with contextlib.suppress(OSError), self.log.open("rb") as file:
                file.seek(max(0, self.log.stat().st_size - 2000))
                tail = file.read()
        lines = "\n".join(tail.decode(errors="replace").splitlines()[-12:])
        return f"The {self.engine} server for {self.model} {what}. The end of {self.log}:\n{lines}"

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _command(self) -> list[str]:
        opening, split_flag = _ENGINES[self.engine]
        split = [split_flag, str(len(self.cards))] if split_flag and self.cards else []
        address = ["--host", _HOST, "--port", str(self._port)]
        return [self._python or sys.executable, *opening, self.model, *split, *self._args, *address]

    def _environment(self) -> dict[str, str]:
        environment = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", **os.environ}
        if self._python:  # engines compile kernels with their environment's own programs
            folder = os.path.dirname(shutil.which(self._python) or "")
            environment["PATH"] = os.pathsep.join([folder, environment.get("PATH", "")])
        if self.cards is not None:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, self.cards))
        return without_loopback_proxy(environment) | {"PYTHONUNBUFFERED": "1"}  # SGLang calls itself

    def _answers(self) -> bool:
        with contextlib.closing(http.client.HTTPConnection(_HOST, self._port, timeout=5)) as connection:
            try:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False
