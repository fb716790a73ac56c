"""What a check saw, and how `toolshed doctor` and `toolshed preflight` print it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from ..running.sweep import RunResult


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    seen: str

    @property
    def failed(self) -> bool:
        return self.verdict == "FAIL"

    def __str__(self) -> str:
        return f"{self.verdict:<5} {self.subject:<18} {self.seen}".rstrip().replace("\n", "\n      ")


def attempt(subject: str, check: Callable[[], object]) -> Finding:
    """Run a check, which raises if something is wrong and may return a line about what it saw."""
    try:
        seen = check()
    except Exception as error:  # whatever one check raises, the others must still run
        return failure(subject, error)
    return (
        seen if isinstance(seen, Finding) else Finding("ok", subject, seen if isinstance(seen, str) else "")
    )


def failure(subject: str, error: Exception) -> Finding:
    return Finding("FAIL", subject, RunResult.failure(error).error or "")


def show(findings: Iterable[Finding]) -> list[Finding]:
    """Print each as it comes, and return them all."""
    shown = []
    for finding in findings:
        print(finding, flush=True)
        shown.append(finding)
    return shown


def list_problems(findings: Iterable[Finding]) -> list[str]:
    """A numbered entry for each failure. Subjects that fail in the same words share one."""
    subjects: dict[str, dict[str, None]] = {}
    for finding in findings:
        if finding.failed:
            subjects.setdefault(finding.seen, {})[finding.subject] = None
    return [
        f"{number}. {', '.join(names)}: {seen}".replace("\n", "\n   ")
        for number, (seen, names) in enumerate(subjects.items(), 1)
    ]
