"""Tell a training job's trainer and rollout workers that one worker has stopped the run.

verl's V1 trainers (`trainer.use_v1`) only log what a rollout raises, so the cause goes into a named Ray
actor instead.
"""

from __future__ import annotations

from typing import Any

import ray

_held: list[Any] = []  # a named actor lives as long as its maker holds it


def send(cause: str) -> None:
    class StopSignal:  # a local class is pickled whole, so its process need not import verl
        def cause(self) -> str:
            return cause

    if ray.is_initialized() and not _held:
        _held.append(ray.remote(StopSignal).options(name=_name(), get_if_exists=True, num_cpus=0).remote())


def received() -> str:
    """The cause, if any worker has sent one, or else an empty text."""
    try:
        return str(ray.get(ray.get_actor(_name()).cause.remote())) if ray.is_initialized() else ""
    except ValueError:  # there is no such actor
        return ""


def _name() -> str:
    return f"toolshed-stop-{ray.get_runtime_context().get_job_id()}"
