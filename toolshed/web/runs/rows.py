"""What the filters and the charts need of one record."""

from __future__ import annotations

from typing import Any, NamedTuple

from toolshed.records.cards import outcome_of
from toolshed.results.questions import question_images, sample_scores

Calls = frozenset[tuple[str, str]]

_SEARCHED_CHARS = 1000  # of each of a record's texts


class Row(NamedTuple):
    at: int  # the line's offset
    id: str
    status: str
    result: str  # as the report's filter has it: right, wrong, unreadable, fault and so on
    score: float | None  # what an evaluation's table averages, from 0 to 1; a rollout's reward
    reward: float | None
    benchmark: str
    type: str
    task: str
    calls: Calls  # (function, outcome)
    step: int | None
    is_validation: bool
    group: str | None  # what the samples of one question share, within a step
    question: str  # an evaluation's id of the question, a hash of what a rollout was asked, or else `id`
    words: str  # to search in


def row_of(record: Any, at: int, is_evaluation: bool) -> Row:
    """A record of a user's own pipeline can hold anything, so this may raise."""
    name, status = record["id"], str(record["status"])
    asked, output, scores = (record.get(key) or {} for key in ("input", "output", "scores"))
    reward = _number(scores.get("reward", scores.get("score")))
    score = sample_scores(asked, scores).score if is_evaluation and status == "ok" else reward
    if "ground_truth" in asked and "readable" in scores:
        result = outcome_of(record)[0]
    else:
        result = (
            ("right" if scores["passed"] else "wrong") if "passed" in scores else status.replace("_", " ")
        )

    step, group, question = record.get("step"), None, name
    if "group" in record:  # a rollout's id is random
        pictures = [image["blob"] for image in question_images(record)]
        group, question = f"{step}/{record['group']}", str(hash((str(asked.get("question")), *pictures)))
    elif "repeat" in asked:
        group = question = str(asked["question_id"])

    kinds = [str(asked.get(key) or "") for key in ("benchmark", "type", "task")]
    truth = None if asked.get("task") == "point_in_mask" else asked.get("ground_truth")  # an encoded mask
    texts = [
        asked.get("question"),
        truth,
        output.get("answer") or output.get("response"),
        record.get("error"),
    ]
    labels = {found["label"] for found in output.get("objects") or ()}
    words = " ".join([name, *kinds, *(str(text)[:_SEARCHED_CHARS] for text in texts if text), *labels])
    return Row(
        at=at,
        id=name,
        status=status,
        result=result,
        score=score,
        reward=reward,
        benchmark=kinds[0],
        type=kinds[1],
        task=kinds[2],
        calls=frozenset((str(call["name"])[:100], str(call["outcome"])) for call in record.get("calls", ())),
        step=step if isinstance(step, int) else None,
        is_validation=bool(asked.get("validation")),
        group=group,
        question=question,
        words=words.lower(),
    )


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e100 else None
