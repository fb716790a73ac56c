"""Run calls as one batch, as a worker does."""

import functools

from toolshed.sdk.batching import run_together
from toolshed.sdk.invoke import breaks_worker, invoke


def invoke_together(tool, calls):
    return run_together(tool, [functools.partial(invoke, tool, *call) for call in calls], breaks_worker)
