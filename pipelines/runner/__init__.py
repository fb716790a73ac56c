"""The runner that every pipeline is built on."""

from .attempt import Attempt
from .pipeline import Pipeline

__all__ = ["Attempt", "Pipeline"]
