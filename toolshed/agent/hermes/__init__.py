"""Tool calls as text. They are written in the Hermes layout, and read in that and in two XML layouts.

These are pure functions, so that SFT data, RL rollouts and evaluation share one prompt and one parser.
"""

from toolshed.agent.hermes.json_calls import MAX_DEPTH, read_call
from toolshed.agent.hermes.parsing import MAX_CALLS, Layout, cut_at_stop, parse, scan, stop_position
from toolshed.agent.hermes.rendering import (
    TOOLS_PROMPT,
    ChatMessage,
    checked_template,
    render,
    render_assistant,
    render_system,
    to_chat,
)

__all__ = [
    "MAX_CALLS",
    "MAX_DEPTH",
    "TOOLS_PROMPT",
    "ChatMessage",
    "Layout",
    "checked_template",
    "cut_at_stop",
    "parse",
    "read_call",
    "render",
    "render_assistant",
    "render_system",
    "scan",
    "stop_position",
    "to_chat",
]
