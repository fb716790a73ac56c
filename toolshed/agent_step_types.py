"""The steps that an agent reports while it works. They are plain dicts, ready for JSON.

A turn with calls gives `reasoning` (if the model wrote any), `tool_decision`, a `tool_executing` for
each call, a `tool_result` for each call, and `synthesizing`. The last step is `complete`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NotRequired, TypedDict

StepType = Literal["reasoning", "tool_decision", "tool_executing", "tool_result", "synthesizing", "complete"]
StepStatus = Literal["in_progress", "completed", "error"]


class BaseStep(TypedDict):
    iteration: int  # the model's turn, from 1
    status: StepStatus
    timestamp: float  # seconds since the epoch


class ReasoningStep(BaseStep):
    type: Literal["reasoning"]
    message: str
    word_count: int
    char_count: int


class ToolCallInfo(TypedDict):
    name: str
    arguments: dict[str, Any] | str  # text only where the model wrote no JSON object


class ToolDecisionStep(BaseStep):
    type: Literal["tool_decision"]
    tool_calls: list[ToolCallInfo]


class ToolExecutingStep(BaseStep):
    type: Literal["tool_executing"]
    tool_index: int  # within the turn, from 1
    tool_name: str
    arguments: str  # JSON


class ToolResultStep(BaseStep):
    type: Literal["tool_result"]
    tool_index: int
    tool_name: str
    result: str  # at most 200 characters
    full_result: str
    outcome: str
    has_image: bool
    image_data: NotRequired[str]  # the first image, as base64 JPEG


class SynthesizingStep(BaseStep):
    type: Literal["synthesizing"]


class CompleteStep(BaseStep):
    type: Literal["complete"]
    message: str
    stop_reason: str


AgentStep = (
    ReasoningStep | ToolDecisionStep | ToolExecutingStep | ToolResultStep | SynthesizingStep | CompleteStep
)
StepCallback = Callable[[AgentStep], Awaitable[object] | object]
