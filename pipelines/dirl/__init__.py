"""`toolshed dirl`: the four stages of Double Interactive RL, and `toolshed make-rl-data`."""

from .pipeline import Dirl

__all__ = ["Dirl"]
