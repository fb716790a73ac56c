"""Proving that a job will find all that it needs, and listing every problem at once."""

from .ready import require_ready

__all__ = ["require_ready"]
