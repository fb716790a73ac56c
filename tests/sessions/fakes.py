"""Fake tools, a scorer and scripted models for episodes with state."""

import json
import os
import signal
import time
from pathlib import Path

from PIL import Image

from toolshed import BaseTool, ToolResult, tool_method
from toolshed.errors import ToolFault


class FakeWalk(BaseTool):
    """Walks along a line."""

    def get_name(self):
        return "walk"

    def open_session(self, context):
        return {"x": context["start"], "crash": context.get("crash")}

    def close_session(self, session):
        return {"end": session["x"]}

    @tool_method
    def step(self, by: int = 1, _session=None):
        """Take a step, and give the position.

        Args:
            by: Its length.
        """
        if _session["crash"] and _session["x"] % 10 == 2 and not Path(_session["crash"]).exists():
            Path(_session["crash"]).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        _session["x"] += by
        return _session["x"]


class FakeRuler(BaseTool):
    """Measures images."""

    def get_name(self):
        return "ruler"

    @tool_method(pure=True, stores=("width_px",))
    def width(self, image: Image.Image, gate: str = ""):
        """Give an image's width. Stores $width_px.

        Args:
            image: The image.
            gate: A file to wait for.
        """
        while gate and not Path(gate).exists():
            time.sleep(0.01)
        self.stat_counters["widths"] += 1
        return ToolResult({"width": image.width}, variables={"width_px": image.width})

    @tool_method(pure=True)
    def find(self):
        """Find nothing."""
        return ToolResult(None, text="There is no cat.", outcome="no_result")

    @tool_method(side_effects=False)
    def break_down(self):
        """Have a fault."""
        raise ToolFault("the ruler broke")

    @tool_method
    def draw_line(self):
        """Change the world."""
        return "drawn"


def reached(sample):
    """Rewarded by where the walk ended, whatever the model says."""
    return float(sample.sessions.get("walk", {}).get("end") == sample.extra["start"] + 3)


def cell(code):
    return f"<think>Let me see.</think>\n```python\n{code}\n```"


#: Three steps in two cells, and then the position as the answer.
WALK_CELLS = [
    cell("def step():\n    return toolkit.walk.step()\nseen = [step()]\nshow(images[0])"),
    cell("seen += [step(), step()]"),
    cell("final_answer(seen[-1])"),
]
WALK_TURNS = [f"{each}\n<output>made up</output>" for each in WALK_CELLS]


def walk_in_cells(messages):
    return WALK_TURNS[sum(message.role == "assistant" for message in messages)]


def walk_in_calls(messages):
    replies = [message.text for message in messages if message.role == "tool"]
    return f"<answer>{replies[-1]}</answer>" if len(replies) == 3 else {"name": "walk.step", "arguments": {}}


def write_walks(folder, count, **extra):
    """A table of walks from 10, 20 and so on."""
    Image.new("RGB", (40, 40)).save(folder / "line.png")
    with (folder / "walks.jsonl").open("w") as file:
        for start in range(10, 10 * count + 1, 10):
            row = {"question": f"Walk from {start}.", "image": "line.png", "answer": str(start + 3)}
            print(json.dumps(row | {"extra_info": {"start": start, **extra}}), file=file)
    return folder / "walks.jsonl"


TOOLS = {
    "walk": {"import_path": "tests.sessions.fakes:FakeWalk", "timeout": 300},
    "ruler": {"import_path": "tests.sessions.fakes:FakeRuler", "timeout": 300},
    "code_executor": {"timeout": 300, "args": {"persistent": True, "timeout": 60}},
}
