"""Fake tools that keep state for each episode. A `log` in the context records what was closed."""

import os
import signal
from pathlib import Path

from tests.runtime.fake_tools import note, wait_until
from toolshed import BaseTool, get_toolkit, tool_method


class FakeWalk(BaseTool):
    """Walks along a line."""

    def get_name(self):
        return "walk"

    def open_session(self, context):
        return {"x": context["start"], "log": context.get("log"), "ballast": []}

    def close_session(self, session):
        note(session["log"], session["x"])
        if session["x"] == 13:
            raise ValueError("unlucky")
        return {"end": session["x"]}

    @tool_method(pure=True)  # wrongly, which must not get it cached
    def step(self, by: int = 1, _session: dict | None = None):
        _session["x"] += by
        return _session["x"], os.getpid()

    @tool_method
    def grow(self, megabytes: int, _session):
        _session["ballast"].append(b"x" * megabytes * 2**20)

    @tool_method
    def wait(self, gate: str, _session=None):
        note(f"{gate}.log", os.getpid())
        wait_until(Path(gate).exists)

    @tool_method
    def die(self, _session=None):
        os.kill(os.getpid(), signal.SIGKILL)


class FakeCaller(BaseTool):
    """Calls the walk, as a model's code does."""

    def get_name(self):
        return "caller"

    @tool_method
    def walk(self, _episode_token=None):
        return get_toolkit(os.environ["TOOLSHED_ROUTER_NAME"]).join_episode(_episode_token).walk.step().value


def with_sessions(tool_class="FakeWalk", **config):
    return {"import_path": f"tests.runtime.fake_sessions:{tool_class}", "timeout": 300} | config
