"""Gather a run's scores by question."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolshed.errors import ConfigError, InputError
from toolshed.grading import Grader
from toolshed.records import RunFolder
from toolshed.scoring import TASKS
from toolshed.scoring.settings import JUDGE
from toolshed.values.trusted import hash_bytes


class SampleScores(NamedTuple):
    """What is kept of each sample, all in [0, 1]."""

    score: float  # the benchmark's own: a hit, an IoU, the MACE, the MRA, or the reward of a user's scorer
    passed: float
    reward: float
    nce: float


def check_scoring(run: RunFolder, grader: Grader) -> None:
    """Refuse to resume a run whose scores came from other settings, or other code of a user's scorer."""
    lines = run.lines() if run.exists() else ()  # a damaged line must not stop the resume that mends it
    scored = (record for _, record in lines if record and record["status"] == "ok")
    saved = next((record["input"].get("scoring") for record in scored), None)
    if saved and (changed := scoring_differences(saved, grader.identity)):
        raise ConfigError(
            f"{run.path} was scored in another way; these differ: {', '.join(changed)}. "
            f"`toolshed score {run.path}` scores it again, after which it resumes. Or give a new out=."
        )


def scoring_differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """What differs between two values of `Grader.identity`, in words."""
    keys = sorted(key for key in {*first, *second} - {"version"} if first.get(key) != second.get(key))
    return ["the scorer's code" if key == "code" else f"data.{key}" for key in keys]


@dataclass(slots=True)
class QuestionScores:
    """One question, with the scores of each of its samples."""

    benchmark: str
    type: str
    task: str
    image: str
    fingerprint: str
    content: str = ""  # a hash of its text, truth and pixels; unlike `fingerprint`, not of its scorer
    corrected: list[SampleScores] = field(default_factory=list)
    published: list[SampleScores] = field(default_factory=list)
    own_metrics: dict[str, list[float]] = field(default_factory=dict)  # a user's scorer's, besides the reward

    def values(self, metric: str, variant: str = "corrected") -> list[float]:
        return [getattr(sample, metric) for sample in getattr(self, variant)]

    def mean(self, metric: str, variant: str = "corrected") -> float:
        return math.fsum(self.values(metric, variant)) / len(self.corrected)


def gather(records: Iterable[Any]) -> dict[str, QuestionScores]:
    """The questions that have a result, in the order of their ids."""
    questions: dict[str, QuestionScores] = {}
    for record in records:
        if record["status"] != "ok":
            continue
        asked = record["input"]
        cluster = record["images"][0]["blob"] if record["images"] else asked["question_id"]
        names = (asked["benchmark"], asked["type"], asked["task"], cluster)
        benchmark, kind, task, image = map(sys.intern, names)
        blobs = [picture["blob"].partition(".")[0] for picture in _own_images(record)]
        text = re.sub(r"^(?:<image>\s*)+", "", asked["question"])  # images come first without marks too
        content = hash_bytes(json.dumps([text, asked["ground_truth"], blobs]).encode())
        one = questions.setdefault(
            asked["question_id"], QuestionScores(benchmark, kind, task, image, asked["fingerprint"], content)
        )
        corrected, published = _kept(asked, record["scores"]), _kept(asked, record["published_scores"])
        one.corrected.append(corrected)
        one.published.append(corrected if published == corrected else published)
        if task not in (*TASKS, JUDGE):
            for name in record["scores"].keys() - {"reward", "readable", "passed"}:
                one.own_metrics.setdefault(name, []).append(float(record["scores"][name]))
    return dict(sorted(questions.items()))


def _own_images(record: Mapping[str, Any]) -> list[Any]:
    """The question's images, which come before those that tools added."""
    added = sum(len(call.get("images") or ()) for call in record["calls"])
    return list(record["images"][: len(record["images"]) - added])


def open_eval_run(path: str) -> RunFolder:
    run = RunFolder(path)
    if (pipeline := run.info().get("pipeline")) != "eval":
        raise InputError(f"{run.path} is a run of {pipeline}. Give the folder of a `toolshed eval` run.")
    return run


def _kept(asked: Mapping[str, Any], scores: Mapping[str, float]) -> SampleScores:
    task, figure = asked["task"], scores["reward"]
    if task == "grasp":
        figure = scores["mace"] / 100
    elif task in ("point_in_hull", "point_in_mask"):
        figure = float(scores["correct"])
    elif task == "number" and asked["benchmark"] == "omni3d":  # its own code counts a boundary as a miss
        figure = scores["mra_strict"]
    return SampleScores(
        figure, scores["passed"], scores["reward"], scores["nce"] / 10 if task == "grasp" else 0.0
    )
