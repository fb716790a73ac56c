"""The runner that every pipeline is built on."""

from .attempt import Attempt, call_entry
from .pipeline import Pipeline

__all__ = ["Attempt", "Pipeline", "call_entry"]
