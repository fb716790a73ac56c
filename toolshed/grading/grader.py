"""Score a record, whoever made it."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from PIL.Image import Image

from toolshed._util.files import plain
from toolshed.agent.cells import answer_in, is_cell
from toolshed.agent.pictures import fitted_size
from toolshed.errors import ConfigError, unknown
from toolshed.scoring import TASKS, Context, ScorerInput, Scores, ScoringSettings, final_answer, passed, score
from toolshed.scoring.answers import scored_response
from toolshed.scoring.settings import JUDGE
from toolshed.scoring.tasks import has_doubtful_unit

from .functions import UserScorer
from .judge import Judge

#: Raise it when a built-in scorer reads answers differently, so that older scores are told from newer ones.
SCORERS_VERSION = 2


def episode_context(extra: Mapping[str, Any] | None) -> dict[str, Any]:
    """A row's `extra_info` as its episode's context, which is also what its record and its scorer get."""
    # Parquet gives every row the keys of all rows, with nulls. Without them, all formats agree.
    return {str(key): plain(value) for key, value in (extra or {}).items() if value is not None}


def record_input(
    task: str | None,
    question: str,
    truth: Any,
    *,
    options: Mapping[str, str] | None = None,
    extra: Mapping[str, Any] | None = None,
    task_word: str | None = None,
    images: Sequence[Image] = (),
    max_image_pixels: int | None = None,
) -> dict[str, Any]:
    """The entries of a record's `input` that scoring needs.

    Args:
        task: The scorer, from `ScoringSettings.choose`.
        question: The question's text.
        truth: The ground truth.
        options: The text of each option, by letter.
        extra: The row's `extra_info`.
        task_word: What the row's `task` says, if that names no scorer.
        images: The question's images, at full size.
        max_image_pixels: The limit to which they were scaled down for the model.
    """
    size = images[0].size if images else None
    shown = size and fitted_size(size, max_image_pixels)
    optional = {
        "options": dict(options or {}),
        "extra": episode_context(extra),
        "task_word": task_word,
        "image_size": size and list(size),
        "shown_size": list(shown) if shown and shown != size else None,
    }
    asked = {"task": task, "question": question, "ground_truth": truth}
    return asked | {key: value for key, value in optional.items() if value}


def record_output(record: Mapping[str, Any]) -> dict[str, Any]:
    """The `response` that is scored, and the `answer` in it, from a record's turns and calls."""
    turns, answered = [turn["text"] for turn in record["turns"]], record["stop_reason"] == "answered"
    # In a turn with a cell, an answer's tags are only code. What the cell gave is in its reply.
    cells = {call.get("turn"): call for call in record["calls"] if is_cell(call["name"], call.get("id", ""))}
    said = ["" if number in cells else text for number, text in enumerate(turns)]
    if answered and (last := cells.get(len(turns) - 1)):
        said[-1] = answer_in(last["text"]) or ""
    response = scored_response(said, answered)
    return {"response": response, "answer": final_answer(response)}


class Grader:
    """The scorers of one run. Making it imports users' functions and checks the judge's settings."""

    def __init__(self, settings: ScoringSettings | None = None) -> None:
        self.settings = settings = settings or ScoringSettings()
        paths = [*settings.scorers.values(), settings.function_path(settings.task or "")]
        self._functions = {path: UserScorer(path) for path in paths if path}
        self._judge = Judge(settings.judge, settings.judge_prompt) if settings.judge else None
        stated = settings.model_dump(
            include={"task", "answer_points", "truth_points", "tolerance", "judge_prompt"}
        )
        code = {path: function.code_hash for path, function in self._functions.items()}
        judge = {key: settings.judge[key] for key in ("name", "model") if settings.judge.get(key)}
        found = {
            "version": SCORERS_VERSION,
            **stated,
            "scorers": settings.scorers,
            "code": code,
            "judge": judge,
        }
        #: All that decides a score besides the reply and its row. Each record has it as `input["scoring"]`.
        self.identity: dict[str, Any] = {
            key: value for key, value in found.items() if value not in (None, {})
        }

    async def grade(
        self, record: MutableMapping[str, Any], variant: str = "corrected", also_published: bool = False
    ) -> Scores:
        """Fill in the record's `output` and `scores`, and return the scores.

        Args:
            record: It needs `input` (see `record_input`), `turns`, `calls` and `stop_reason`, and may have
                `sessions`.
            variant: Which variant of a built-in scorer gives `scores`.
            also_published: Whether to fill in `published_scores` too.

        Raises:
            ScorerFault: A user's scorer raised, or the judge gave no verdict. It is a `ToolFault`.
            InvalidScore: A user's scorer returned no reward from 0 to 1.
        """
        asked = record["input"]
        asked["scoring"] = self.identity
        record["output"] = record_output(record)
        variants = {"scores": variant} | ({"published_scores": "published"} if also_published else {})
        if asked["task"] in TASKS:
            found = await asyncio.to_thread(_built_in_scores, record, variants)
        else:
            result = await self._scorer(asked["task"]).score(_sample(record))
            found = dict.fromkeys(variants, result.scores)
            record["output"] |= {"details": result.details} if result.details else {}
        for key, scores in found.items():
            record[key] = scores | {"passed": passed(scores)}
        return dict(record["scores"])

    def judge_identity(self) -> dict[str, str | None]:
        """Which model the judge is, for a run's identity. This may ask its server."""
        return {f"judge.{key}": value for key, value in self._judge.identity().items()} if self._judge else {}

    def close(self) -> None:
        """Free the judge's connections or weights."""
        if self._judge:
            self._judge.close()

    def _scorer(self, task: str) -> UserScorer | Judge:
        if task == JUDGE and self._judge:
            return self._judge
        if path := self.settings.function_path(task):
            return self._functions[path]
        raise ConfigError(unknown("scorer", task, [*TASKS, *self.settings.scorers]))


def _built_in_scores(record: Mapping[str, Any], variants: Mapping[str, str]) -> dict[str, Scores]:
    asked, context = record["input"], Context.of(record["input"])
    given = asked["task"], record["output"]["response"], asked["ground_truth"]
    found = {key: score(*given, variant, context) for key, variant in variants.items()}
    if has_doubtful_unit(*given, context):
        record["output"]["doubtful_unit"] = True
    return found


def _sample(record: Mapping[str, Any]) -> ScorerInput:
    """Its parts are copies in JSON's types, so a scorer sees the same in a run as in `toolshed score`."""
    asked = record["input"]
    return ScorerInput(
        answer=record["output"]["answer"],
        response=record["output"]["response"],
        truth=str(plain(asked["ground_truth"])),
        question=asked["question"].replace("<image>", "").strip(),
        extra=copy.deepcopy(asked.get("extra", {})),
        calls=plain(record["calls"]),
        options=dict(asked.get("options", {})),
        sessions=plain(record.get("sessions", {})),
    )
