"""Gather a run's scores by question."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolshed.scoring import TASKS
from toolshed.scoring.settings import JUDGE
from toolshed.values.trusted import hash_bytes


class SampleScores(NamedTuple):
    """What is kept of each sample, all in [0, 1]."""

    score: float  # the benchmark's own: a hit, an IoU, the MACE, the MRA, or the reward of a user's scorer
    passed: float
    reward: float
    nce: float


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


def add_sample(questions: dict[str, QuestionScores], record: Mapping[str, Any]) -> None:
    """Add a scored record to its question, by the question's id."""
    asked = record["input"]
    corrected, published = (sample_scores(asked, record[key]) for key in ("scores", "published_scores"))
    if (one := questions.get(asked["question_id"])) is None:
        cluster = record["images"][0]["blob"] if record["images"] else asked["question_id"]
        names = (asked["benchmark"], asked["type"], asked["task"], cluster)
        benchmark, kind, task, image = map(sys.intern, names)
        one = QuestionScores(benchmark, kind, task, image, asked["fingerprint"], content_hash(record))
        questions[asked["question_id"]] = one
    one.corrected.append(corrected)
    one.published.append(corrected if published == corrected else published)
    if asked["task"] not in (*TASKS, JUDGE):
        for name in record["scores"].keys() - {"reward", "readable", "passed"}:
            one.own_metrics.setdefault(name, []).append(float(record["scores"][name]))


def content_hash(record: Mapping[str, Any]) -> str:
    """What a question keeps under any id: its text, its truth and its images' pixels."""
    asked = record["input"]
    blobs = [picture["blob"].partition(".")[0] for picture in question_images(record)]
    text = re.sub(r"^(?:<image>\s*)+", "", asked["question"])  # images come first without marks too
    return hash_bytes(json.dumps([text, asked.get("ground_truth"), blobs]).encode())


def question_images(record: Mapping[str, Any]) -> list[Any]:
    """The question's images, which come before those that tools added."""
    added = sum(len(call.get("images") or ()) for call in record["calls"])
    return list(record["images"][: len(record["images"]) - added])


def shown_schemas(info: Mapping[str, Any], record: Mapping[str, Any]) -> list[Any]:
    """The schemas of `run.json` that a record's model was offered. A trainer's row can narrow them."""
    schemas = list(info.get("schemas") or ())
    selection = (record["input"].get("extra") or {}).get("tool_selection")
    if info.get("pipeline") != "rollouts" or not selection:
        return schemas
    return [schema for schema in schemas if schema["function"]["name"] in selection]


def sample_scores(asked: Mapping[str, Any], scores: Mapping[str, float]) -> SampleScores:
    """From an evaluation record's `input`, and its `scores` or `published_scores`."""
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
