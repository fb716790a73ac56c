"""Rewards and metrics for spatial questions: pure functions, shared by evaluation and RL."""

from .answers import final_answer
from .context import Context, ScorerInput
from .detection import detect_task
from .settings import ScoringSettings
from .statistics import Estimate, estimate_difference, estimate_mean, pass_at_k
from .tasks import TASKS, VARIANTS, Scores, passed, read_prediction, read_truth, score

__all__ = [
    "TASKS",
    "VARIANTS",
    "Context",
    "Estimate",
    "ScorerInput",
    "Scores",
    "ScoringSettings",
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
