"""The reward function."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from toolshed._util.event_loop import run_blocking
from toolshed._util.settings import parse_settings
from toolshed.agent import Message
from toolshed.grading import Grader
from toolshed.scoring import passed
from toolshed.tools_yaml import read_tools_yaml

from .._problem import Problem
from .._settings import Settings

#: The key of `extra_fields`, and so of `extra_info`, under which the agent loop hands on its own scores.
SCORES = "toolshed_scores"


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    variant: str = "corrected",
    tools_config: str | None = None,
    **_: Any,
) -> dict[str, float]:
    """`toolshed.scoring`'s reward as `score`, with `acc`, `readable` and `fault` for verl's logs.

    `ToolshedAgentLoop` has scored the model's own turns already, and its figures are returned. Under
    another loop, `tools_config` names the tools.yaml whose scoring settings apply. verl passes neither
    tool calls nor images to a reward function, so there a scorer gets none.
    """
    if known := (extra_info or {}).get(SCORES):
        return dict(known)
    grader = _grader(tools_config)
    problem = Problem([Message("user", str((extra_info or {}).get("question") or ""))])
    problem = problem.with_truth(grader.settings, ground_truth, data_source, extra_info)
    record = {"input": problem.record_input(grader.settings, None), "turns": [{"text": solution_str or ""}]}
    return figures(run_blocking(grader.grade(record | {"calls": [], "stop_reason": "answered"}, variant)))


@functools.cache
def _grader(tools_config: str | None) -> Grader:
    settings = read_tools_yaml(tools_config).settings if tools_config else {}
    return Grader(parse_settings(Settings, settings, "toolshed"))


def figures(scores: Mapping[str, float], fault: bool = False) -> dict[str, float]:
    """The same keys for every task, since verl makes a column of each."""
    found = {"score": scores["reward"], "acc": scores["reward"] if fault else passed(scores)}
    return {
        key: float(value) for key, value in (found | {"readable": scores["readable"], "fault": fault}).items()
    }
