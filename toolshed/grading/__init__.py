"""Applies a scorer to a record: a built-in one, a judge model or a user's function.

Evaluation, `toolshed score` and every trainer go through `Grader.grade`, so that they give one reward.
"""

from .functions import InvalidScore, ScorerFault
from .grader import SCORERS_VERSION, Grader, episode_context, record_input, record_output

__all__ = [
    "SCORERS_VERSION",
    "Grader",
    "InvalidScore",
    "ScorerFault",
    "episode_context",
    "record_input",
    "record_output",
]
