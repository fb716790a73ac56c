"""Rewards and metrics for spatial questions: pure functions, shared by evaluation and RL."""

from .answers import final_answer
from .statistics import Estimate, estimate_difference, estimate_mean, pass_at_k
from .tasks import TASKS, VARIANTS, Scores, detect_task, passed, read_prediction, read_truth, score

__all__ = [
    "TASKS",
    "VARIANTS",
    "Estimate",
    "Scores",
    "detect_task",
    "estimate_difference",
    "estimate_mean",
    "final_answer",
    "pass_at_k",
    "passed",
    "read_prediction",
    "read_truth",
    "score",
]
