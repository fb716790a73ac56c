"""Progress on standard error: a bar in a terminal, plain lines in a log."""

from __future__ import annotations

import datetime
import time
from typing import Self

from rich import progress
from rich.console import Console

from toolshed.records import Record

_LINE_EVERY_S = 10.0
_FAILURES_SHOWN = 20


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a file's name cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


class Progress:
    def __init__(self, name: str, total: int | None, done: int) -> None:
        self._name, self._total, self._resumed = name, total, done
        self._done, self._failed = done, 0
        self._started = time.monotonic()
        self._last_line = (float("-inf"), -1)  # when, and at what count
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = progress.Progress(
            progress.TextColumn(name),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", style="red"),
            console=self._console,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=total, completed=done)

    def __enter__(self) -> Self:
        if self._resumed:
            self._console.print(f"{self._name}: resuming, {self._resumed} already done")
        if self._console.is_interactive:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()
        elif self._last_line[1] != self._done:
            self._line()

    def advance(self, record: Record) -> None:
        self._done += 1
        if record["status"] != "ok":
            self._failed += 1
            if self._failed <= _FAILURES_SHOWN:
                self._console.print(printable(f"{record['id']}: {record['status']}: {record['error'][:500]}"))
        if self._console.is_interactive:
            self._bar.update(
                self._task, advance=1, description=f"{self._failed} failed" if self._failed else ""
            )
        elif time.monotonic() - self._last_line[0] >= _LINE_EVERY_S:
            self._line()

    def _line(self) -> None:
        self._last_line = (time.monotonic(), self._done)
        parts = [f"{self._done} done" if self._total is None else f"{self._done}/{self._total} done"]
        if self._failed:
            parts.append(f"{self._failed} failed")
        # Samples that fail often do so at once, so they alone say nothing of the rest's time.
        if self._total and self._resumed + self._failed < self._done < self._total:
            each = (time.monotonic() - self._started) / (self._done - self._resumed)
            parts.append(f"about {datetime.timedelta(seconds=round(each * (self._total - self._done)))} left")
        self._console.print(f"{self._name}: {', '.join(parts)}")
