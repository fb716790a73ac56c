"""One command's jobs on disk: all that the submitter and the nodes share.

job.yaml                 the tasks, without their secrets
version                  that of the Toolshed that submitted them
ids.json                 each task's Slurm job
outcome-TASK.json        how a task ended
results.json             how each run ended, once its shards are merged
JOB_RANK_log.out         what each node printed
JOB.RESTART/             one attempt: the head's address, the token, each node's error
"""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from toolshed import __version__
from toolshed._util.files import read_json, write_json
from toolshed.errors import StartError
from toolshed.records import redact

from ..running.sweep import RunPart, RunResult, Sweep, conclude

#: Secrets reach a job in its environment, which Slurm shows to no other user.
SECRETS_VARIABLE = "TOOLSHED_JOB_SECRET"
_MARK = "<secret from the environment>"


@dataclass(frozen=True)
class Submission:
    folder: Path

    @classmethod
    def under(cls, root: Path, subfolder: str = "slurm") -> Submission:
        return cls(root / subfolder / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")

    @classmethod
    def at(cls, folder: str) -> Submission:
        return cls(Path(folder))

    @classmethod
    def all_under(cls, root: Path) -> list[Submission]:
        return [cls(path.parent) for path in sorted(root.glob("slurm/*/ids.json"))]

    def save(self, sweep: Sweep) -> dict[str, str]:
        """Write the tasks, and return the environment variables that carry their secrets."""
        secrets: list[Any] = []
        tasks = [
            vars(task) | {"settings": _hide(task.settings, redact(task.settings), secrets)}
            for task in sweep.tasks
        ]
        self.folder.mkdir(parents=True)
        saved = {"root": str(sweep.root), "multirun": sweep.multirun, "tasks": tasks}
        (self.folder / "job.yaml").write_text(yaml.safe_dump(saved, sort_keys=False))
        (self.folder / "version").write_text(__version__)
        return {SECRETS_VARIABLE: json.dumps(secrets)} if secrets else {}

    def require_same_version(self) -> None:
        if (submitted := (self.folder / "version").read_text()) != __version__:
            raise StartError(
                f"The container has Toolshed {__version__}, but {submitted} submitted the job. "
                "Install the same version in both."
            )

    @functools.cached_property
    def sweep(self) -> Sweep:
        """The tasks as saved. `task` puts the secrets back."""
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        saved = yaml.load((self.folder / "job.yaml").read_bytes(), loader)
        return Sweep(Path(saved["root"]), [RunPart(**task) for task in saved["tasks"]], saved["multirun"])

    def task(self, index: int) -> RunPart:
        task = self.sweep.tasks[index]
        secrets = json.loads(os.environ.get(SECRETS_VARIABLE, "[]"))
        return dataclasses.replace(task, settings=_reveal(task.settings, secrets))

    def save_ids(self, ids: dict[int, str]) -> None:
        write_json(self.folder / "ids.json", ids)

    def ids(self) -> dict[int, str]:
        return {int(index): job for index, job in read_json(self.folder / "ids.json").items()}

    def save_outcome(self, index: int, outcome: RunResult | None) -> None:
        path = self.folder / f"outcome-{index}.json"
        if outcome is None:
            for stale in (path, self.folder / "concluding", self.folder / "results.json"):
                stale.unlink(missing_ok=True)
        else:
            write_json(path, dataclasses.asdict(outcome))

    def outcome(self, index: int) -> RunResult | None:
        path = self.folder / f"outcome-{index}.json"
        return RunResult(**read_json(path)) if appeared(path) else None

    def conclude_if_last(self) -> None:
        """The job that ends last merges the shards and writes the table, so nobody need wait for them."""
        count = len(self.sweep.tasks)
        if len(list(self.folder.glob("outcome-*.json"))) < count:
            return
        try:
            (self.folder / "concluding").touch(exist_ok=False)
        except FileExistsError:  # another job ended at the same moment
            return
        results = conclude(self.sweep, [self.outcome(index) or RunResult(1) for index in range(count)])
        write_json(self.folder / "results.json", results)

    def results(self) -> dict[Path, RunResult] | None:
        path = self.folder / "results.json"
        return (
            {Path(out): RunResult(**each) for out, each in read_json(path).items()}
            if appeared(path)
            else None
        )

    def log(self, job: str, rank: int = 0) -> Path:
        return self.folder / f"{job}_{rank}_log.out"

    def attempt(self, job: str, restart: int) -> Path:
        """Named by the restart count, so that a requeued job never reads its earlier self's address."""
        return self.folder / f"{job}.{restart}"

    def attempts(self, job: str) -> int:
        return len(list(self.folder.glob(f"{job}.*")))


def appeared(path: Path) -> bool:
    """Whether another host has written a file. Listing the folder makes NFS forget that it was missing."""
    try:
        return path.name in os.listdir(path.parent)
    except FileNotFoundError:
        return False


def _hide(value: Any, redacted: Any, secrets: list[Any]) -> Any:
    if isinstance(value, dict):
        return {key: _hide(item, redacted[key], secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_hide(item, other, secrets) for item, other in zip(value, redacted, strict=True)]
    if not isinstance(redacted, str) or value == redacted:
        return value
    if value not in secrets:
        secrets.append(value)
    return f"{_MARK}{secrets.index(value)}"


def _reveal(value: Any, secrets: list[Any]) -> Any:
    if isinstance(value, dict):
        return {key: _reveal(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_reveal(item, secrets) for item in value]
    if not (isinstance(value, str) and value.startswith(_MARK)):
        return value
    if not secrets:
        raise StartError(f"The job did not inherit {SECRETS_VARIABLE}. Do not limit sbatch's --export.")
    return secrets[int(value.removeprefix(_MARK))]
