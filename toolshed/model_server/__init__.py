"""Serve a checkpoint with SGLang, vLLM or transformers, for as long as it is needed."""

from .provider import ServedProvider
from .server import ModelServer

__all__ = ["ModelServer", "ServedProvider"]
