"""A job's sbatch script, which submitit writes."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

import submitit

from toolshed.errors import ConfigError

from ..running.sweep import Sweep
from .container import exports, folders_to_mount
from .request import Request
from .submission import Submission

#: Slurm's commands are not in a container, so there the script itself answers the warning of the time limit.
_REQUEUE_WHEN_WARNED = """\
trap '' USR2
if ((${{SLURM_RESTART_COUNT:-0}} < {most})); then
    trap 'echo "Slurm has warned of the end."; scontrol requeue "$SLURM_JOB_ID"; wait $!; exit $?' USR2
fi"""


class Executor(submitit.SlurmExecutor):
    in_background = False  # a shell runs no trap while it waits for a command in the foreground

    @classmethod
    def affinity(cls) -> int:
        return 1  # a dry run needs no Slurm

    @property
    def _submitit_command_str(self) -> str:
        return super()._submitit_command_str + " &" * self.in_background

    def script(self, count: int) -> str:
        if count > 1:
            self.parameters["map_count"] = count
        return self._make_submission_file_text(self._submitit_command_str, "")


def executor_for(submission: Submission, request: Request, sweep: Sweep, indices: Sequence[int]) -> Executor:
    """What submits these tasks of the sweep, as one job or one array."""
    if any(character in str(submission.folder) for character in "%\\\n'\""):
        raise ConfigError(
            f"Slurm cannot log under {submission.folder}. Give an out=DIR without %, \\ or quotes."
        )
    executor, parameters = Executor(submission.folder), request.parameters
    if request.container:
        tasks = [sweep.tasks[index] for index in indices]
        executor.python = shlex.join(request.container.command(folders_to_mount(sweep.root, tasks)))
        executor.in_background = True
        parameters = _for_container(parameters, tasks[0].settings["cluster"]["max_requeues"])
    executor.update_parameters(**parameters)
    return executor


def _for_container(parameters: dict[str, Any], max_requeues: int) -> dict[str, Any]:
    """The warning goes to the script alone ("B:"). It would kill the process that has mounted an image."""
    options = parameters["additional_parameters"]
    signal = str(options.get("signal") or f"USR2@{parameters['signal_delay_s']}")
    trap = _REQUEUE_WHEN_WARNED.format(most=max_requeues).splitlines()
    return parameters | {
        "additional_parameters": options | {"signal": signal if ":" in signal else f"B:{signal}"},
        "setup": [*exports(), *(parameters["setup"] or []), *trap],
        "teardown": ["wait $!"],
    }
