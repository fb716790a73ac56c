"""An episode that lasts over several messages, and may be stopped in between."""

import asyncio
import threading

import pytest
from PIL import Image

from toolshed import BaseTool, Episode, ToolResult, tool_method
from toolshed.agent import Message, PromptSpec, Rollout, ScriptedProvider, ToolCall, create_tool_agent


class Painter(BaseTool):
    """Returns pictures and masks."""

    def __init__(self):
        super().__init__()
        self.may_end = threading.Event()

    def get_name(self):
        return "painter"

    @tool_method(side_effects=False, stores=("depth",))
    def slow(self):
        """Waits."""
        self.may_end.wait(60)
        return ToolResult(text="Done.", variables={"depth": 1})

    @tool_method(side_effects=False, stores=("mask",))
    def segment(self, name: str, picture: bool = True):
        """Stores a mask.

        Args:
            name: The mask.
            picture: Whether to return an overlay.
        """
        overlay = Image.new("RGB", (8, 8), "white") if picture else None
        return ToolResult(text="Segmented.", image=overlay, variables={"mask": name})


def segment(name, **more):
    return ToolCall("painter.segment", {"name": name, **more})


def test_the_model_is_told_the_index_of_an_image_that_is_added_after_tools_returned_some():
    seen = []

    def model(messages):
        seen.append([message.text for message in messages if message.role == "user"])
        return [segment("a"), segment("b")] if len(seen) == 1 else "Done."

    agent = create_tool_agent(None, ScriptedProvider(model))
    session = agent.create_session("s")
    session.episode = Episode(None, local_tools=[Painter()])
    first, second = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")
    session.add_user_message("One.", [first])
    agent.get_response("s")
    session.add_user_message("Two.", [second])
    agent.get_response("s")
    assert seen[-1] == ["One.", "Two.\n(Added as image_index 3.)"]
    assert session.images[3] is second and session.episode.index_of(second.copy()) == 3
    assert [message.text for message in session.messages if message.role == "user"] == ["One.", "Two."]


@pytest.mark.parametrize("later", [[], [segment("wheel", picture=False)]])
async def test_a_call_that_a_stop_hides_from_the_model_replaces_no_variable(later):
    painter = Painter()
    episode = Episode(None, variables={"mask": "motorcycle"}, local_tools=[painter])
    rollout = Rollout(episode, [Message("user", "Measure.")], PromptSpec())
    turn = [ToolCall("painter.slow"), segment("bottle"), *later]
    running = asyncio.create_task(rollout.run(ScriptedProvider([turn])))
    while len(episode.variables.histories()["mask"]) < len(turn):
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    painter.may_end.set()
    assert not rollout.trajectory.replies and len(rollout.trajectory.unanswered) == len(turn)
    assert episode.variables.histories() == {"mask": ["motorcycle"]} and episode.num_images == 0
    assert "remain as $mask_1." in (await episode.acall("painter.segment", {"name": "seat"})).text


async def test_a_result_that_is_withdrawn_leaves_the_earlier_value():
    episode = Episode(None, variables={"mask": "motorcycle"}, local_tools=[Painter()])
    episode.withdraw(await episode.acall("painter.segment", {"name": "bottle"}))
    assert dict(episode.variables) == {"mask": "motorcycle"}
