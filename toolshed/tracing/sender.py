"""The process that follows a run folder and feeds one backend: `python -m toolshed.tracing.sender`.

A line on stdin, or its end, means that the run is over. From then on it writes a dot to stdout whenever the
backend makes progress, and finally one line of JSON with the outcome.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from toolshed._util.files import read_json
from toolshed.errors import InputError, ToolshedError
from toolshed.records import Record, RunFolder, redact_text
from toolshed.records.lines import read_lines
from toolshed.tracing.backend import Backend, Undelivered, without_surrogates
from toolshed.tracing.settings import TracingSettings
from toolshed.tracing.wandb_backend import WandbBackend
from toolshed.tracing.weave_backend import WeaveBackend

_BATCH = 50
_POLL_S = 1.0
_LONGEST_STEP_S = 60  # a server that looks well but never finishes a step is dead too


class Sender:
    def __init__(self) -> None:
        self._ended = threading.Event()
        self._offset = 0
        # Keep both pipes from the backends' clients, which print to stdout and prompt for keys on stdin.
        self._from_run, self._to_run = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def feed(self, backend: Backend) -> None:
        threading.Thread(target=self._report_progress, args=(backend,), daemon=True).start()
        self._await_server(backend)
        backend.open()
        lost: Undelivered | None = None
        while True:
            last = self._ended.is_set()
            records = self._new_records(backend.run)
            while batch := list(itertools.islice(records, _BATCH)):
                try:
                    backend.send(batch)
                except Undelivered as error:
                    if self._ended.is_set():
                        raise
                    lost = error  # an outage in a long run must not cost the rest of it
                    self._await_server(backend)
                backend.progressed_at = time.monotonic()
            if last:
                break
            backend.on_idle()
            self._ended.wait(_POLL_S)
        backend.close(backend.run.summary())
        if lost:
            raise lost

    def report(self, text: str) -> None:
        try:
            os.write(self._to_run, text.encode())
        except BrokenPipeError:  # the run was killed
            os._exit(1)

    def exit(self, url: str, problem: str) -> NoReturn:
        self.report(json.dumps({"url": url, "problem": redact_text(problem)[:500]}) + "\n")
        os._exit(0)  # the clients' exit handlers would wait for a dead server

    def _await_server(self, backend: Backend) -> None:
        while outage := backend.outage():
            if self._ended.is_set():
                raise Undelivered(outage)
            print(outage, file=sys.stderr)
            self._ended.wait(10)

    def _report_progress(self, backend: Backend) -> None:
        os.read(self._from_run, 1)
        self._ended.set()
        backend.progressed_at = time.monotonic()
        self.report(".")
        while time.monotonic() - backend.progressed_at < _LONGEST_STEP_S + backend.settings.patience_s:
            if backend.is_making_progress():
                self.report(".")
            time.sleep(min(0.5, backend.settings.patience_s / 4))
        self.exit(backend.url, f"it did not finish a step in {_LONGEST_STEP_S} s")

    def _new_records(self, run: RunFolder) -> Iterator[Record]:
        for line in read_lines(run.records_path, self._offset):
            if line.is_damaged:
                raise InputError(f"{run.records_path} has a damaged line")
            if line.is_unfinished:
                return
            self._offset = line.end
            if line.record:
                yield without_surrogates(line.record)


def main(name: str, job_path: Path) -> None:
    sender, backend, problem = Sender(), None, ""
    try:
        job = read_json(job_path)
        kind = {"weave": WeaveBackend, "wandb": WandbBackend}[name]
        backend = kind(RunFolder(job_path.parent.parent), TracingSettings(**job["settings"]), job["config"])
        sender.feed(backend)
    except Exception as error:
        traceback.print_exc()
        problem = str(error) if isinstance(error, ToolshedError) else f"{type(error).__name__}: {error}"
    sender.exit(backend.url if backend else "", problem)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
