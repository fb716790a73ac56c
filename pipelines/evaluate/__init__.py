"""`toolshed eval`, with `score`, `compare` and `make-benchmark`."""

from .pipeline import Eval

__all__ = ["Eval"]
