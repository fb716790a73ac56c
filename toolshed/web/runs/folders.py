"""Finding the runs under the app's folders. A page can name only a run that was found here."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from toolshed._util.files import inside
from toolshed.errors import InputError
from toolshed.records import RunFolder
from toolshed.records.lock import LEASE_S
from toolshed.web.runs.index import RunIndex

MAX_DEPTH = 6
MAX_FOLDERS = 20_000
_KEPT_INDEXES = 8
_QUIET_S = 600  # a trainer holds no lock, and writes only between its updates


class RunFolders:
    """A run's name is its path from its root's parent, such as `outputs/demo`."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.roots: dict[str, Path] = {}
        for root in dict.fromkeys(Path(root).expanduser().resolve() for root in roots):
            self.roots[root.name if root.name and root.name not in self.roots else str(root)] = root
        self._found: dict[str, Path] = {}
        self._indexes: LRUCache[str, RunIndex] = LRUCache(_KEPT_INDEXES)
        self.lock = threading.RLock()  # one for all indexes, since a comparison reads two at once

    def scan(self) -> dict[str, Path]:
        self._found = {
            os.fsencode(Path(name, path.relative_to(root))).decode(errors="backslashreplace"): path
            for name, root in self.roots.items()
            for path in _runs_under(root)
        }
        return self._found

    def run(self, name: str) -> RunFolder:
        path = self._found.get(name) or self.scan().get(name)
        if path is None or path.resolve() != path:
            raise InputError(
                f"There is no run {name[:200]!r} in the app's folders. Add its folder with --runs."
            )
        for file in ("run.json", "summary.json", "records.jsonl"):
            inside(path, file)
        return RunFolder(path)

    def index(self, name: str) -> RunIndex:
        run = self.run(name)
        is_evaluation = "expected_samples" in run.info()  # also of a subclass, which has another name
        with self.lock:
            if name not in self._indexes or self._indexes[name].is_evaluation != is_evaluation:
                self._indexes[name] = RunIndex(run.records_path, is_evaluation, self.lock)
            return self._indexes[name]

    def describe(self, name: str) -> dict[str, Any]:
        """Raises `InputError` for a run that is damaged or of another format."""
        run = self.run(name)
        info, summary = run.info(), run.summary()
        changed_at = max(_stat(run.path / file)[0] for file in ("run.json", "records.jsonl", "summary.json"))
        if summary is not None:
            state = "finished" if summary.get("complete", True) else "incomplete"
        else:
            heartbeat_at, is_locked = _stat(run.path / ".lock")
            is_live = (
                time.time() - heartbeat_at < 3 * LEASE_S if is_locked else time.time() - changed_at < _QUIET_S
            )
            state = "live" if is_live and (is_locked or not heartbeat_at) else "stopped"
        headline, caveats = ((summary or {}).get(key) for key in ("headline", "caveats"))
        return {
            "name": name,
            "pipeline": info.get("pipeline"),
            "model": info.get("model"),
            "state": state,
            "stopped": (summary or {}).get("stopped"),
            "caveats": [str(each) for each in caveats] if isinstance(caveats, list) else [],
            "changed_at": changed_at,
            "is_evaluation": "expected_samples" in info,
            "headline": headline if isinstance(headline, dict) else {},
        }


def _stat(path: Path) -> tuple[float, int]:
    try:
        found = path.stat()
    except OSError:
        return 0.0, 0
    return found.st_mtime, found.st_size


def _runs_under(root: Path) -> Iterator[Path]:
    """The nearest first. Links are not followed, and a merged run stands for its shards."""
    waiting = deque([(root, 0)])
    for _ in range(MAX_FOLDERS):
        if not waiting:
            return
        folder, depth = waiting.popleft()
        if is_run := os.path.isfile(folder / "run.json"):
            yield folder
        skipped = ("blobs", "shards") if is_run else ()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries if depth < MAX_DEPTH else ():
                if entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in skipped:
                    waiting.append((Path(entry.path), depth + 1))
