"""The steps of a run: which are finished, which are left, and which no longer fit the settings.

Each step has a folder, whose `.step.json` holds its settings, the stamps of the steps that it was made from,
and, once it is finished, its own stamp and its result.
"""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from toolshed._util.files import read_json, write_json
from toolshed.errors import ConfigError
from toolshed.records import RunFolder
from toolshed.records.first_release import as_first_release_saw
from toolshed.records.lock import FolderLock
from toolshed.records.settings import differences

Result = dict[str, Any]

STATE = ".step.json"
_CHANGES_SHOWN = 6


@dataclass(frozen=True)
class Step:
    name: str  # its folder, which starts with its stage
    work: Callable[[Path], Result]
    settings: dict[str, Any]  # those that decide what it makes, by dotted key
    checks: Mapping[str, Callable[[], object]]  # of what it will use, by the settings' keys
    needs: tuple[str, ...] = ()
    #: Patterns of the settings that may change once it has begun. It then goes on from where it is.
    adjustable: tuple[str, ...] = ()
    trains: bool = False  # then nothing may change once it is finished

    @property
    def stage(self) -> str:
        return self.name.partition("/")[0]


class Ledger:
    """The state of the steps under `out`."""

    def __init__(self, out: Path) -> None:
        self._out = out

    def result(self, name: str) -> Result | None:
        state = self._state(name)
        return state.get("result") if state.get("stamp") else None

    def results(self) -> dict[str, Result]:
        """Those of the finished steps, oldest first."""
        paths = [*self._out.glob(f"*/{STATE}"), *self._out.glob(f"*/*/{STATE}")]
        paths.sort(key=lambda path: path.stat().st_mtime_ns)
        names = (path.parent.relative_to(self._out).as_posix() for path in paths)
        return {name: result for name in names if (result := self.result(name)) is not None}

    def left(self, steps: Sequence[Step]) -> list[Step]:
        """The steps to run. Raises ConfigError if one lacks its input, or holds work that would not fit."""
        left: dict[str, Step] = {}
        stale = []
        for step in steps:
            for need in step.needs:
                if need not in left and self.result(need) is None:
                    raise ConfigError(
                        f"{step.name} needs {self._out / need}, which is not finished. "
                        f"Add {need.partition('/')[0]} to stages, or run it first with the same out=DIR."
                    )
            state = self._state(step.name)
            now = step.settings if "format_version" in state else as_first_release_saw(step.settings)
            changes = differences(state.get("settings", {}), now)
            redone = [
                f"  {need}, from which it was made, has changed or will run again"
                for need, stamp in self._stamps(step).items()
                if need in left or state.get("inputs", {}).get(need) != stamp
            ]
            finished = bool(state.get("stamp"))
            if finished and not changes and not redone:
                continue
            left[step.name] = step
            free = () if finished and step.trains else step.adjustable
            fixed = [line for line in changes if not any(fnmatchcase(line.strip(), f"{p}*") for p in free)]
            if state and (fixed or redone) and (finished or self.has_work(step.name)):
                stale += [f"{self._out / step.name}:", *(fixed + redone)[:_CHANGES_SHOWN]]
        if stale:
            raise ConfigError(
                "\n".join(["These folders hold work with other settings:", *stale])
                + "\nGo back to those settings, move or delete these folders, or give another out=DIR."
            )
        return list(left.values())

    def run(self, step: Step) -> Result:
        """Do a step. It is finished unless its result has an `incomplete`."""
        folder = self._out / step.name
        folder.mkdir(parents=True, exist_ok=True)
        state = {"format_version": 2, "settings": step.settings, "inputs": self._stamps(step)}
        write_json(folder / STATE, state)
        result = step.work(folder)
        if not result.get("incomplete"):
            write_json(folder / STATE, state | {"stamp": uuid.uuid4().hex, "result": result})
        return result

    def has_work(self, name: str) -> bool:
        folder = self._out / name
        weights = (path for kind in ("checkpoint*", "model") for path in folder.glob(f"train/{kind}/**/*"))
        return RunFolder(folder).has_results() or any(path.is_file() for path in weights)

    def _stamps(self, step: Step) -> dict[str, str | None]:
        return {need: self._state(need).get("stamp") for need in step.needs}

    def _state(self, name: str) -> Mapping[str, Any]:
        path = self._out / name / STATE
        return read_json(path) if path.exists() else {}


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = FolderLock(folder)
    try:
        yield
    finally:
        lock.release()
