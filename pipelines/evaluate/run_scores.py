"""Checks on an evaluation's run folder."""

from __future__ import annotations

from toolshed.errors import ConfigError, InputError
from toolshed.grading import Grader
from toolshed.records import RunFolder
from toolshed.results.questions import scoring_differences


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


def open_eval_run(path: str) -> RunFolder:
    run = RunFolder(path)
    if (pipeline := run.info().get("pipeline")) != "eval":
        raise InputError(f"{run.path} is a run of {pipeline}. Give the folder of a `toolshed eval` run.")
    return run
