"""The former name of `run_scores`."""

from .run_scores import check_scoring, open_eval_run

__all__ = ["check_scoring", "open_eval_run"]
