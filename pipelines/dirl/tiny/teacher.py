"""The tiny recipe's teacher: a script in place of a frontier model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed.agent import Message, Provider, ToolCall
from toolshed.scoring.coordinates import read_points
from toolshed.sdk.spec import Schema

POINTER = "pointer.detect_one"


class Teacher(Provider):
    """Answers from the question's text and the tools' replies. It never looks at the image or the truth."""

    name = model = "tiny_teacher"

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        question = next(message.text for message in messages if message.role == "user")
        replies = [message for message in messages if message.role == "tool"]
        colour = re.search(r"the (\w+) square", question)
        letters = {float(metres): letter for letter, metres in re.findall(r"\((\w)\) (\d+) m", question)}
        if colour is None or any(reply.outcome != "ok" for reply in replies):
            return Message("assistant", "I cannot tell.")
        if not replies:
            calls = [ToolCall(POINTER, {"image_index": 0, "colour": colour[1]})]
            if letters:
                calls.append(ToolCall("depth_estimator.estimate_depth", {"image_index": 0}))
            return Message("assistant", tool_calls=calls)
        x, y = read_points(replies[0].text)[0]
        if not letters:
            return Message("assistant", f"<answer>[({x}, {y})]</answer>")
        if len(replies) == 2:
            read = ToolCall("vision_ops.index_at", {"data": "$depth_map", "u": x, "v": y})
            return Message("assistant", tool_calls=[read])
        depth = float(re.findall(r"\d+\.\d+", replies[-1].text)[-1])
        return Message("assistant", f"<answer>{letters[min(letters, key=lambda m: abs(m - depth))]}</answer>")
