"""The run's side of tracing.

Each backend's client lives in a process of its own, which follows `records.jsonl`. The run never imports
it or waits on the network, and can end it when it hangs.
"""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import selectors
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self, cast

import psutil

from toolshed._util.files import plain, write_json
from toolshed._util.host.proxies import without_loopback_proxy
from toolshed.records import RunFolder, redact
from toolshed.tracing.settings import TracingSettings

log = logging.getLogger(__name__)

_QUIET = {
    "WANDB_ERROR_REPORTING": "false",  # Sentry and telemetry, in both clients
    "WEAVE_CAPTURE_CODE": "false",
    "WEAVE_CAPTURE_SYSTEM_INFO": "false",
    "WEAVE_IMPLICITLY_PATCH_INTEGRATIONS": "false",
    "WEAVE_PRINT_CALL_LINK": "false",
    "WEAVE_USE_SERVER_CACHE": "false",
    "WEAVE_ENABLE_DISK_FALLBACK": "false",  # the run folder is the fallback
    "WEAVE_ENABLE_WAL": "false",
}
#: Those of a trainer in this process. Under a sweep or a launch, W&B would also ignore our project and id.
_INHERITED_RUN = ("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_RESUME", "WANDB_SWEEP_ID", "WANDB_LAUNCH")
_START_S = 60.0  # for a sender's interpreter to come up, which needs no network


@dataclass(frozen=True)
class Delivery:
    """How one backend fared. `problem` is empty if it has everything."""

    backend: str
    url: str = ""
    problem: str = ""


class _Sender:
    def __init__(self, backend: str, job: Path) -> None:
        self.backend, self.log_path = backend, job.with_name(f"{backend}.log")
        environment = {key: value for key, value in os.environ.items() if key not in _INHERITED_RUN} | _QUIET
        with self.log_path.open("ab") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "toolshed.tracing.sender", backend, str(job)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                bufsize=0,
                env=without_loopback_proxy(environment),
                start_new_session=True,  # Ctrl-C is for the run to handle
            )
        self.pipe = cast(IO[bytes], self.process.stdout)
        self.output = b""
        self.delivery: Delivery | None = None

    def end(self) -> None:
        with contextlib.suppress(OSError, ValueError), cast(IO[bytes], self.process.stdin) as pipe:
            pipe.write(b"\n")  # closing is not enough, as a fork of this process may hold the pipe too

    def read_output(self) -> bool:
        """Read its progress marks (dots) and its outcome (JSON). False once there is no more."""
        piece = self.pipe.read(65536)
        self.output = (self.output + piece).lstrip(b".")
        return bool(piece) and b"\n" not in self.output

    def stop(self, problem_if_silent: str) -> Delivery:
        if self.delivery is None:
            with contextlib.suppress(psutil.Error):
                helpers = (
                    psutil.Process(self.process.pid).children(True) if self.process.poll() is None else []
                )
                for helper in helpers:
                    helper.kill()
            self.process.kill()
            self.process.wait()
            self.end()
            self.pipe.close()
            line, ended, _ = self.output.partition(b"\n")
            report = json.loads(line) if ended else {"problem": problem_if_silent}
            self.delivery = Delivery(self.backend, **report)
        return self.delivery


class Tracer:
    """Sends a run folder to the backends that are on. Nothing that goes wrong there is raised."""

    def __init__(self, settings: TracingSettings, run_dir: Path, config: Mapping[str, Any] | None) -> None:
        self._settings, self._run = settings, RunFolder(run_dir)
        self._senders: list[_Sender] = []
        self._deliveries: list[Delivery] = []
        self._lock = threading.Lock()
        job = self._run.path.absolute() / "tracing" / "job.json"
        for backend in settings.backends:
            if backend == "weave" and settings.offline:
                self._announce(Delivery(backend, problem="Weave has no offline mode"))
                continue
            try:
                if not self._senders:
                    job.parent.mkdir(parents=True, exist_ok=True)
                    write_json(
                        job, {"settings": settings.model_dump(), "config": redact(plain(config or {}))}
                    )
                self._senders.append(_Sender(backend, job))
            except OSError as error:
                self._announce(Delivery(backend, problem=str(error)))

    def record(self, record: Mapping[str, Any]) -> None:
        """Note that a record was added to the folder, where the senders find it. This never blocks.

        If a sender has given up, as it does without a key, this is where the user hears of it.
        """
        with self._lock:
            gone = [sender for sender in self._senders if sender.process.poll() is not None]
            self._senders = [sender for sender in self._senders if sender not in gone]
        for sender in gone:
            sender.read_output()
            self._announce(sender.stop(f"its sender crashed (see {sender.log_path})"))

    def finish(self, summary: Mapping[str, Any] | None = None) -> list[Delivery]:
        """Send the rest and the summary. A backend that takes nothing for `patience_s` is left behind."""
        if summary is not None and self._senders and self._run.summary() is None:
            write_json(self._run.path / "summary.json", summary)
        self._drain(math.inf)
        return list(self._deliveries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._drain(math.inf if kind is None else time.monotonic() + self._settings.patience_s)

    def _drain(self, latest: float) -> None:
        senders, self._senders = self._senders, []
        patience = self._settings.patience_s
        deadlines = {sender: time.monotonic() + max(_START_S, patience) for sender in senders}
        stalled = f"it took nothing for {patience:g} s" if latest == math.inf else "the run was interrupted"
        try:
            with selectors.DefaultSelector() as selector:
                for sender in senders:
                    sender.end()
                    selector.register(sender.pipe, selectors.EVENT_READ, sender)
                while deadlines:
                    ready = [key.data for key, _ in selector.select(0.1)]
                    for sender in list(deadlines):
                        if sender in ready and sender.read_output():
                            deadlines[sender] = time.monotonic() + patience
                        elif sender not in ready and time.monotonic() < deadlines[sender]:
                            continue
                        else:
                            del deadlines[sender]
                            selector.unregister(sender.pipe)
                            crashed = f"its sender crashed (see {sender.log_path})"
                            sender.stop(crashed if sender in ready else stalled)
                    if time.monotonic() > latest:
                        break
        finally:
            for sender in senders:
                self._announce(sender.stop(stalled))

    def _announce(self, delivery: Delivery) -> None:
        self._deliveries.append(delivery)
        if delivery.problem:
            log.warning(
                "Tracing to %s is incomplete: %s. The records are safe; send them with: toolshed upload %s",
                *(delivery.backend, delivery.problem.rstrip("."), shlex.quote(str(self._run.path))),
            )
        else:
            print(f"Traced to {delivery.backend}: {delivery.url}", file=sys.stderr)


def open_tracer(
    settings: TracingSettings | Mapping[str, Any] | str | None,
    run_dir: str | os.PathLike[str],
    config: Mapping[str, Any] | None = None,
) -> Tracer:
    """Start tracing a run folder, from its first record that a backend does not have yet.

    Args:
        settings: The keys of `conf/tracing`, or one of `none`, `weave`, `wandb` and `both`.
        run_dir: The folder, which must have its `run.json`.
        config: The run's config. It is sent without its secrets.
    """
    parsed = TracingSettings.parse(settings)
    if os.environ.get("WANDB_MODE") in ("offline", "disabled"):
        parsed = parsed.model_copy(update={"offline": True})
    return Tracer(parsed, Path(run_dir), config)
