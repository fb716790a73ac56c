"""Applies a scorer to a record: a built-in one, a judge model or a user's function.

Evaluation, `toolshed score` and every trainer go through `Grader.grade`, so that they give one reward.
"""

from .functions import InvalidScore, ScorerFault
from .grader import Grader, record_input

__all__ = ["Grader", "InvalidScore", "ScorerFault", "record_input"]
