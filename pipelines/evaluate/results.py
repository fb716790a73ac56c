"""Moved to `toolshed.results.summary`."""

from toolshed.results.summary import add_results

__all__ = ["add_results"]
