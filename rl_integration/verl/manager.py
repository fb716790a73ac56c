"""Stops the trainer when a worker signals it. verl loads this by name, as `agent_loop_manager_class`."""

from __future__ import annotations

from typing import Any

from verl.experimental.agent_loop import AgentLoopManager
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopManagerTQ

from .._rollouts import TooManyFaults
from . import _stop_signal

__all__ = ["Manager"]


class Manager(AgentLoopManagerTQ):  # type: ignore[misc]
    """Stops a V1 trainer after too many faults. An asynchronous one would replace failed groups forever."""

    @classmethod
    def create(cls, config: Any, **kwargs: Any) -> Any:
        # The older trainer needs no help, since it gets what a rollout raises.
        create = super().create if config.trainer.use_v1 else AgentLoopManager.create
        return create(config=config, **kwargs)

    def generate_sequences(self, prompts: Any) -> None:
        if cause := _stop_signal.received():
            raise TooManyFaults(cause)
        super().generate_sequences(prompts)
