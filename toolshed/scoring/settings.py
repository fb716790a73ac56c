"""The settings that say how answers are scored. Evaluation has them under `data`, trainers in tools.yaml."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import pydantic

from toolshed.errors import InputError, unknown

from .context import Context, PointUnit
from .detection import detect_task
from .tasks import TASKS, check_truth

JUDGE = "judge"
_IMPORT_PATH = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


class ScoringSettings(pydantic.BaseModel, extra="forbid", frozen=True):
    """A base for the models of `data` and of the `toolshed:` section. docs/scoring.md explains each key."""

    task: str | None = None
    scorers: dict[str, str] = {}
    judge: dict[str, Any] = {}
    judge_prompt: str | None = None
    answer_points: PointUnit | None = None
    truth_points: PointUnit | None = None
    tolerance: float | None = pydantic.Field(default=None, ge=0, le=1)

    @pydantic.field_validator("scorers", "judge", mode="before")
    @classmethod
    def _null_is_empty(cls, given: Any) -> Any:
        return {} if given is None else given

    @pydantic.model_validator(mode="after")
    def _check_scorers(self) -> ScoringSettings:
        for name, path in self.scorers.items():
            if _word(name) in (*TASKS, JUDGE):
                raise ValueError(f"scorers.{name} has the name of a built-in scorer. Choose another name")
            if not _IMPORT_PATH.fullmatch(path):
                raise ValueError(f"scorers.{name} must be module:function, not {path!r}")
        if self.task is not None and self.scorer_named(self.task) is None:
            names = [*TASKS, JUDGE, *self.scorers]
            raise ValueError(f"{unknown('data.task', self.task, names)} Or give module:function")
        if self.task == JUDGE and not self.judge:
            raise ValueError("task=judge needs a model. Set judge.name=PROVIDER and judge.model=MODEL")
        if self.judge_prompt is not None and "{answer}" not in self.judge_prompt:
            raise ValueError("judge_prompt needs {answer}, and may use {question} and {truth}")
        return self

    def scorer_named(self, word: str) -> str | None:
        """The scorer that a row's `task` names, if any. An import path counts only if a setting has it."""
        if not word or word in TASKS:
            return word or None
        if _IMPORT_PATH.fullmatch(word):
            return word if word in (self.task, *self.scorers.values()) else None
        names = {_word(name): name for name in self.scorers} | {name: name for name in (*TASKS, JUDGE)}
        return names.get(_word(word))

    def function_path(self, scorer: str) -> str | None:
        """The `module:function` of a user's scorer, or None for a built-in one."""
        return (
            self.scorers.get(scorer, scorer)
            if self.scorer_named(scorer) not in (None, *TASKS, JUDGE)
            else None
        )

    def choose(self, truth: Any, data_source: str = "", extra: Mapping[str, Any] | None = None) -> str:
        """A row's scorer: the `task` setting, else the one that `extra["task"]` names, else the detected one.

        Raises:
            InputError: The row needs a scorer that the settings lack, or its truth fits none.
        """
        extra = extra or {}
        word = str(extra.get("task") or "").strip()
        scorer = self.scorer_named(self.task or word)
        if scorer == JUDGE and not self.judge:
            raise InputError("The task is judge, which needs a model. Set judge.name and judge.model.")
        if scorer is None and extra.get("own_scorer"):  # as make-rl-data marks such rows
            fix = f"task to {word}" if _IMPORT_PATH.fullmatch(word) else f"scorers.{word} to module:function"
            raise InputError(f"The table was made for a scorer of your own, {word}. Set {fix}.")
        if self.task or scorer not in (None, *TASKS):
            return str(scorer)
        return detect_task(truth, data_source, {**extra, "task": scorer})

    def check_truth(self, scorer: str, truth: Any) -> None:
        """Raise InputError if the scorer cannot use this truth. No image is needed."""
        if scorer in TASKS:
            check_truth(scorer, truth, Context(truth_points=self.truth_points))


def _word(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())
