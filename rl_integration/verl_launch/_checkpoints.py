"""verl's checkpoints: `global_step_N/actor`, and a file that names the newest whole one."""

from __future__ import annotations

import contextlib
import shutil
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from toolshed.errors import StartError

from ._overrides import last_value

_LOOK_EVERY_S = 30.0


class Checkpoints:
    def __init__(self, overrides: Sequence[str]) -> None:
        self._folder = Path(str(last_value(overrides, "trainer.default_local_dir")))
        self._kept = {
            role: last_value(overrides, f"trainer.max_{role}_ckpt_to_keep") for role in ("actor", "critic")
        }

    def final_model(self) -> Path:
        model = self._folder / f"global_step_{self._newest()}/actor/huggingface"
        if not any(model.glob("*.safetensors")):
            raise StartError(
                f"verl left no model in {self._folder}. It needs at least data.train_batch_size questions, "
                "trainer.save_freq above 0, and hf_model among the checkpoint's save_contents."
            )
        return model

    @contextlib.contextmanager
    def pruning(self) -> Iterator[None]:
        """Hold all attempts together to verl's limit. It counts only what its own process has saved."""
        over = threading.Event()

        def watch() -> None:
            while not over.wait(_LOOK_EVERY_S):
                self._prune()

        self._prune()
        watcher = threading.Thread(target=watch, name="verl-checkpoints", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
            self._prune()

    def _prune(self) -> None:
        """A step after the newest whole one may be in the writing, so it neither counts nor goes."""
        newest = self._newest()
        for role, kept in self._kept.items():
            if isinstance(kept, int) and kept > 0:
                saved = {
                    int(step): path
                    for path in self._folder.glob(f"global_step_*/{role}")
                    if (step := path.parent.name.removeprefix("global_step_")).isdecimal()
                }
                for step_number in sorted(number for number in saved if number <= newest)[:-kept]:
                    shutil.rmtree(saved[step_number], ignore_errors=True)

    def _newest(self) -> int:
        try:
            return int((self._folder / "latest_checkpointed_iteration.txt").read_text())
        except (OSError, ValueError):  # none yet, or verl is rewriting the file
            return -1
