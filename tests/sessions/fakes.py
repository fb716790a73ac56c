"""Fake tools, a scorer and scripted models for episodes with state."""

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
        session = _session
        if session["crash"] and session["x"] % 10 == 2 and not Path(session["crash"]).exists():
            Path(session["crash"]).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        session["x"] += by
        return session["x"]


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


def walk_in_cells(messages):
    """Three steps in two cells, and then the position as the answer."""
    cells = ["def step():\n    return toolkit.walk.step()\nseen = [step()]", "seen += [step(), step()]"]
    turn = sum(message.role == "assistant" for message in messages)
    return cell([*cells, "final_answer(seen[-1])"][turn]) + "\n<output>made up</output>"


TOOLS = {
    "walk": {"import_path": "tests.sessions.fakes:FakeWalk", "timeout": 300},
    "ruler": {"import_path": "tests.sessions.fakes:FakeRuler", "timeout": 300},
    "code_executor": {"timeout": 300, "args": {"persistent": True, "timeout": 60}},
}
