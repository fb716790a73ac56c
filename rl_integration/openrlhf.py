"""OpenRLHF's side of the tools. An agent file, for `--train.agent_func_path`, is two lines:

from toolshed.integration.openrlhf import executor_for
AgentExecutor = executor_for("/path/to/tools.yaml")
"""

from __future__ import annotations

import os
from typing import Any

__all__ = ["executor_for"]


def executor_for(tools_yaml: str | os.PathLike[str], **settings: Any) -> type:
    """The `AgentExecutor` class for a `tools.yaml`. The keywords override its `toolshed:` section."""
    from ._openrlhf_executor import Executor
    from ._rollouts import Rollouts

    class AgentExecutor(Executor):
        def __init__(self) -> None:
            super().__init__(Rollouts.from_file(tools_yaml, **settings))

    return AgentExecutor
