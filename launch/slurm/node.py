"""What each node of a job runs. It only starts and watches processes, so it can always report and clean up.

Node 0 starts Ray's head and the driver. The others join, and start their Ray again if it dies. They speak
through files in the attempt's folder: `address`, `restarted-*`, `error-*` and `done`.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import psutil
import submitit

from toolshed._util.files import read_json, replacing
from toolshed.errors import StartError, ToolshedError
from toolshed.runtime.cluster.addresses import token_environment
from toolshed.runtime.cluster.ray_command import NODE_ADDRESS_VARIABLE, NODE_FOLDER_VARIABLE
from toolshed.runtime.cluster.server_record import ServerRecord
from toolshed.runtime.cluster.slurm import slurm, without_amd_masks

from ..running.gpus import split_cards
from ..running.processes import adopt_orphans, end_descendants, start_module
from ..running.sweep import RunResult
from .network import address_towards, interface_environment
from .ray_node import RayNode
from .request import starts_tools
from .submission import Submission, appeared

#: Slurm signals a job's processes one by one, so a child may be seen to die before this process is told why.
SIGNAL_LAG_S = 2.0
HEAD_START_S = 180.0


class _Stopped(Exception):
    """Slurm has asked the job to stop, or has warned that it will."""


class _OtherNodeFailed(Exception):
    """Its message is that node's whole report."""


def run_rank(folder: str, index: int, extra_gpus: int) -> None:
    rank = _Rank(Submission(Path(folder)), index, extra_gpus)
    if code := rank.join() if rank.number else rank.lead():
        sys.exit(code)


class _Rank:
    def __init__(self, submission: Submission, index: int, extra_gpus: int) -> None:
        job = submitit.JobEnvironment()
        self.number, self._job, self._nodes = job.global_rank, job.job_id, list(job.hostnames)
        self._submission, self._index, self._extra_gpus = submission, index, extra_gpus
        self._settings = submission.sweep.tasks[index].settings
        self._cluster = self._settings["cluster"]
        self._server = ServerRecord(self._settings["name"]) if "name" in self._settings else None
        self._restart = int(os.environ.get("SLURM_RESTART_COUNT") or 0)
        self._attempt = submission.attempt(self._job, self._restart)
        self._attempt.mkdir(mode=0o700, exist_ok=True)
        self._token = self._server.token_path if self._server else self._attempt / "token"
        self._ray: RayNode | None = None
        self._driver: psutil.Popen | None = None
        self._signals: set[int] = set()
        # These replace submitit's, which ignore SIGTERM and record an error if a requeue is cut short.
        signal.signal(signal.SIGTERM, lambda number, _: self._signals.add(number))
        may_requeue = self.number == 0 and self._restart < self._cluster["max_requeues"]
        signal.signal(signal.SIGUSR2, lambda number, _: self._signals.add(number) if may_requeue else None)
        adopt_orphans()

    def lead(self) -> int:
        self._submission.save_outcome(self._index, None)
        try:
            outcome = self._drive()
        except _OtherNodeFailed as failure:
            outcome = RunResult(1, error=str(failure))
        except Exception as error:
            outcome = RunResult(1, error=self._report(error))
        stopped = self._told_to_stop(SIGNAL_LAG_S if outcome.exit_code else 0) and outcome.exit_code
        if not stopped:
            self._say("done", "")
        self._clean_up(keep_logs=bool(outcome.error) and not stopped)
        (self._attempt / "token").unlink(missing_ok=True)
        if stopped:
            return self._requeue()
        if outcome.error:
            print(f"error: {outcome.error}", flush=True)
        if self._server:
            self._server.mark_stopped(outcome.error or "it was terminated")
        self._submission.save_outcome(self._index, outcome)
        self._submission.conclude_if_last()
        return outcome.exit_code

    def join(self) -> int:
        """An error is left for node 0 to fail the job with. Exiting with one would kill node 0 first."""
        failed = False
        try:
            self._watch(lambda: self._heard("address") or self._heard("done"), "Node 0 did not start Ray")
            for restarts in range(self._cluster["max_ray_restarts"] + 1):
                if self._heard("done"):
                    break
                ray = self._start_ray((self._attempt / "address").read_text())
                self._watch(lambda ray=ray: self._heard("done") or ray.failure())  # type: ignore[misc]
                cause = ray.failure()
                if self._heard("done"):
                    break
                if restarts == self._cluster["max_ray_restarts"] or not ray.address():
                    raise StartError(
                        f"{cause}, "
                        + (f"after {restarts} restarts." if ray.address() else "before it joined.")
                    )
                print(f"{cause}. Starting it again.", flush=True)
                self._say(f"restarted-{self.number}-{restarts}", "")
                self._clean_up(keep_logs=True)
        except Exception as error:
            failed = not isinstance(error, _Stopped)
            self._say(f"error-{self.number}", self._report(error))
        self._clean_up(keep_logs=failed)
        return 0

    def _drive(self) -> RunResult:
        if self._cluster.get("container"):
            self._submission.require_same_version()
        if self._server:
            self._server.connection_path.unlink(missing_ok=True)
        from_ray = {}
        if starts_tools(self._settings):
            ray = self._start_ray(None)
            self._watch(ray.address, "Ray did not start")
            from_ray = {"RAY_ADDRESS": ray.address() or "", NODE_FOLDER_VARIABLE: str(ray.folder.parent)}
            self._say("address", from_ray["RAY_ADDRESS"])
        result = self._attempt / "result.json"
        while True:
            restarts = self._listed("restarted-")
            result.unlink(missing_ok=True)
            arguments = self._submission.folder, self._index, result
            driver = self._driver = start_module(
                "toolshed.launch.slurm.drive", arguments, self._environment() | from_ray
            )
            self._watch(lambda driver=driver: driver.poll() is not None)  # type: ignore[misc]
            outcome = RunResult(**read_json(result)) if result.exists() else None
            if outcome and not outcome.exit_code:
                return outcome
            grace = time.monotonic() + SIGNAL_LAG_S  # for a signal, or for the node that is the real cause
            self._watch(lambda grace=grace: time.monotonic() > grace)  # type: ignore[misc]
            if self._listed("restarted-") != restarts:
                print("A node's Ray was lost during this run. Resuming from the records.", flush=True)
            elif outcome is None:
                hint = (
                    " It may have run out of memory: raise cluster.mem_gb." if driver.returncode == -9 else ""
                )
                raise StartError(f"The driver exited with status {driver.returncode}.{hint}")
            elif outcome.error:
                raise StartError(outcome.error)
            else:
                return outcome  # some samples failed, as its summary says

    def _start_ray(self, head: str | None) -> RayNode:
        granted = any(os.environ.get(name) for name in ("SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"))
        cards = split_cards(0 if self.number else self._extra_gpus)[0] if granted else []
        environment, peer, ip = self._environment(), self._nodes[0 if self.number else -1], None
        if len(self._nodes) > 1:
            ip = environment.get(NODE_ADDRESS_VARIABLE) or address_towards(peer)
        self._ray = RayNode(self._cluster, self.number, cards, head, ip, environment)
        return self._ray

    def _environment(self) -> dict[str, str]:
        environment = without_amd_masks(os.environ)
        for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN", NODE_ADDRESS_VARIABLE, NODE_FOLDER_VARIABLE):
            environment.pop(name, None)  # another cluster's, if this job was submitted from a job
        if interface := self._cluster.get("interface"):
            environment |= interface_environment(interface)
        if starts_tools(self._settings):
            environment |= token_environment(self._token)
            environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = (
                "1" if len(self._nodes) > 1 else "0"
            )  # 0: loopback only
        return environment

    def _watch(self, until: Callable[[], object], late: str | None = None) -> None:
        """Wait for a condition, and raise for whatever goes wrong meanwhile. `late` sets a deadline."""
        limit = max(self._cluster["join_timeout"], HEAD_START_S)
        deadline = time.monotonic() + limit
        while True:
            if self._signals:
                raise _Stopped("It was told to stop.")
            if self.number == 0:
                for name in self._listed("error-"):
                    raise _OtherNodeFailed((self._attempt / name).read_text())
                if self._ray and (cause := self._ray.failure()):
                    raise StartError(f"{cause}.")
            if until():
                return
            if late and time.monotonic() > deadline:
                raise StartError(f"{late} within {limit:g} s (cluster.join_timeout).")
            time.sleep(0.2)

    def _told_to_stop(self, within_s: float) -> bool:
        deadline = time.monotonic() + within_s
        while not self._signals and time.monotonic() < deadline:
            time.sleep(0.1)
        return bool(self._signals)

    def _requeue(self) -> int:
        """After a warning alone. With SIGTERM, Slurm has already decided what becomes of the job."""
        if signal.SIGTERM not in self._signals:
            print("Slurm has warned of the end. Requeueing, to go on from the records.", flush=True)
            self._signals.clear()
            try:
                slurm("scontrol", "requeue", self._job)
                self._told_to_stop(60)
            except ToolshedError as error:
                if not self._told_to_stop(SIGNAL_LAG_S):
                    self._submission.save_outcome(self._index, RunResult(1, error=self._report(error)))
        return 128 + signal.SIGTERM

    def _clean_up(self, keep_logs: bool) -> None:
        if self._driver is not None and self._driver.poll() is None:
            with contextlib.suppress(psutil.Error):
                self._driver.terminate()
                self._driver.wait(2)
        end_descendants()
        if self._server and self.number == 0:
            self._server.connection_path.unlink(missing_ok=True)
        if self._ray is not None:
            self._ray.remove(self._attempt / f"ray-{self._nodes[self.number]}" if keep_logs else None)
        self._ray = None

    def _report(self, error: Exception) -> str:
        if not isinstance(error, ToolshedError | _Stopped):
            traceback.print_exception(error)
        cause = str(error) if isinstance(error, _Stopped) else RunResult.failure(error).error
        log = self._submission.log(self._job, self.number)
        return f"Job {self._job} failed on {self._nodes[self.number]}: {cause}\nLog: {log}"

    def _say(self, name: str, text: str) -> None:
        with replacing(self._attempt / name) as file:
            file.write(text.encode(errors="backslashreplace"))

    def _heard(self, name: str) -> bool:
        return appeared(self._attempt / name)

    def _listed(self, prefix: str) -> list[str]:
        return sorted(name for name in os.listdir(self._attempt) if name.startswith(prefix))
