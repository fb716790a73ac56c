"""Moved to `toolshed.results.lines`."""

from toolshed.results.lines import lines_of

__all__ = ["lines_of"]
