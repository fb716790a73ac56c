"""Copies of a run folder's records, sent to Weave and Weights & Biases while it is written, or later."""

from toolshed.tracing.recorder import Recorder
from toolshed.tracing.settings import TracingSettings
from toolshed.tracing.tracer import Delivery, Tracer, open_tracer

__all__ = ["Delivery", "Recorder", "Tracer", "TracingSettings", "open_tracer"]
