"""The reward function."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping
from typing import Any, cast

from omegaconf import OmegaConf
from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase
from verl.utils.import_utils import resolve_config_path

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

log = logging.getLogger(__name__)
_verl_config: Any = None


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    variant: str | None = None,
    tools_config: str | None = None,
    **_: Any,
) -> dict[str, float]:
    """`toolshed.scoring`'s reward as `score`, with `acc`, `readable` and `fault` for verl's logs.

    `ToolshedAgentLoop` has scored the model's own turns already, and its figures are returned. Under
    another loop, the scoring settings are those of `tools_config`, by default the run's tools.yaml, and of
    `+toolshed.KEY=`. verl passes neither tool calls nor images to a reward function, so a scorer gets none.
    """
    if known := (extra_info or {}).get(SCORES):
        return dict(known)
    if _verl_config is None and not tools_config and "tool_rewards" in (extra_info or {}):
        _warn_of_defaults()
    settings, grader = _scoring(tools_config)
    problem = Problem([Message("user", str((extra_info or {}).get("question") or ""))])
    problem = problem.with_truth(settings, ground_truth, data_source, extra_info)
    record: dict[str, Any] = {
        "input": problem.record_input(settings, None),
        "turns": [{"text": solution_str or ""}],
    }
    record |= {"calls": [], "stop_reason": "answered"}
    return figures(run_blocking(grader.grade(record, variant or settings.variant)))


@functools.cache
def _scoring(tools_config: str | None) -> tuple[Settings, Grader]:
    given = dict(read_tools_yaml(tools_config).settings) if tools_config else {}
    if _verl_config is not None:
        path = OmegaConf.select(_verl_config, "actor_rollout_ref.rollout.multi_turn.tool_config_path")
        # This file need not list any of Toolshed's tools, which `read_tools_yaml` would refuse.
        files = [OmegaConf.load(resolve_config_path(path))] if path and not tools_config else []
        for config in (*files, _verl_config):
            if section := OmegaConf.select(config, "toolshed"):
                given |= cast(dict[str, Any], OmegaConf.to_container(section, resolve=True))
    settings = parse_settings(Settings, given, "toolshed")
    return settings, Grader(settings)


@functools.cache
def _warn_of_defaults() -> None:
    log.warning(
        "This process cannot see verl's settings, so tools.yaml's scoring keys are NOT applied. "
        "Add +reward.custom_reward_function.reward_kwargs.tools_config=tools.yaml."
    )


def _keep_verls_config() -> None:
    """verl gives a reward function no config. It makes a reward manager with one just after loading it."""
    construct = RewardManagerBase.__init__

    @functools.wraps(construct)
    def keeping(manager: Any, config: Any, *others: Any, **named: Any) -> None:
        global _verl_config
        _verl_config = config
        _scoring.cache_clear()
        construct(manager, config, *others, **named)

    RewardManagerBase.__init__ = keeping


_keep_verls_config()


def figures(scores: Mapping[str, float], fault: bool = False) -> dict[str, float]:
    """The same keys for every task, since verl makes a column of each."""
    found = {"score": scores["reward"], "acc": scores["reward"] if fault else passed(scores)}
    return {
        key: float(value) for key, value in (found | {"readable": scores["readable"], "fault": fault}).items()
    }
