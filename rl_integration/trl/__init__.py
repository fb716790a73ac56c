"""TRL: an environment for `GRPOTrainer`, and the two training functions of `toolshed dirl`."""

from ._environment import Environment
from ._grpo import train_grpo
from ._sft import train_sft

__all__ = ["Environment", "train_grpo", "train_sft"]
