"""The reward function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolshed.scoring import detect_task, passed, score

#: The key of `extra_fields`, and so of `extra_info`, under which the agent loop hands on its own scores.
SCORES = "toolshed_scores"


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    variant: str = "corrected",
    **_: Any,
) -> dict[str, float]:
    """`toolshed.scoring`'s reward as `score`, with `acc`, `readable` and `fault` for verl's logs.

    `ToolshedAgentLoop` has scored the model's own turns already, and its figures are returned.
    """
    if known := (extra_info or {}).get(SCORES):
        return dict(known)
    task = detect_task(ground_truth, data_source, extra_info)
    return figures(score(task, solution_str, ground_truth, variant))


def figures(scores: Mapping[str, float], fault: bool = False) -> dict[str, float]:
    """The same keys for every task, since verl makes a column of each."""
    found = {"score": scores["reward"], "acc": scores["reward"] if fault else passed(scores)}
    return {
        key: float(value) for key, value in (found | {"readable": scores["readable"], "fault": fault}).items()
    }
