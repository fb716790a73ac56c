"""Score a record, and gather a run's scores by question."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, field
from typing import Any

from toolshed.errors import InputError
from toolshed.records import RunFolder
from toolshed.scoring import final_answer, passed, score
from toolshed.scoring.answers import scored_response

#: What is kept of each sample, all in [0, 1]. `score` is the benchmark's own: a hit, an IoU or the MACE.
METRICS = ("score", "passed", "reward", "nce")


def mark(record: MutableMapping[str, Any]) -> None:
    """Fill in `output`, `scores` and `published_scores` from the recorded turns."""
    response = scored_response(
        [turn["text"] for turn in record["turns"]], record["stop_reason"] == "answered"
    )
    asked = record["input"]
    record["output"] = {"response": response, "answer": final_answer(response)}
    for key, variant in (("scores", "corrected"), ("published_scores", "published")):
        scores = score(asked["task"], response, asked["ground_truth"], variant)
        record[key] = scores | {"passed": passed(scores)}


def benchmark_score(scores: dict[str, float]) -> float:
    return scores["mace"] / 100 if "mace" in scores else float(scores.get("correct", scores["reward"]))


@dataclass(slots=True)
class Marked:
    """One question, with the METRICS of each of its samples."""

    benchmark: str
    type: str
    task: str
    image: str
    fingerprint: str
    corrected: list[tuple[float, ...]] = field(default_factory=list)
    published: list[tuple[float, ...]] = field(default_factory=list)

    def values(self, metric: str, variant: str = "corrected") -> list[float]:
        return [sample[METRICS.index(metric)] for sample in getattr(self, variant)]

    def mean(self, metric: str, variant: str = "corrected") -> float:
        return math.fsum(self.values(metric, variant)) / len(self.corrected)


def gather(records: Iterable[Any]) -> dict[str, Marked]:
    """The questions that have a result, in the order of their ids."""
    questions: dict[str, Marked] = {}
    for record in records:
        if record["status"] != "ok":
            continue
        asked = record["input"]
        names = (asked["benchmark"], asked["type"], asked["task"], record["images"][0]["blob"])
        benchmark, kind, task, image = map(sys.intern, names)
        one = questions.setdefault(
            asked["question_id"], Marked(benchmark, kind, task, image, asked["fingerprint"])
        )
        corrected, published = _kept(record["scores"]), _kept(record["published_scores"])
        one.corrected.append(corrected)
        one.published.append(corrected if published == corrected else published)
    return dict(sorted(questions.items()))


def open_eval_run(path: str) -> RunFolder:
    run = RunFolder(path)
    if (pipeline := run.info().get("pipeline")) != "eval":
        raise InputError(f"{run.path} is a run of {pipeline}. Give the folder of a `toolshed eval` run.")
    return run


def _kept(scores: dict[str, float]) -> tuple[float, ...]:
    return benchmark_score(scores), scores["passed"], scores["reward"], scores.get("nce", 0.0) / 10
