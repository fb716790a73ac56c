"""Fake tools that misbehave on request. A `log` file records what really ran, across processes."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image

from toolshed import BadCall, BaseTool, ToolFault, ToolResult, batched, tool_method


def note(log, line):
    if log:
        with open(log, "a") as file:
            file.write(f"{line}\n")


def lines(log):
    return Path(log).read_text().splitlines() if Path(log).exists() else []


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


class FakeTool(BaseTool):
    """A fake tool for the runtime's tests."""

    def __init__(self, name="fake", offset=0, **options):
        super().__init__(**options)
        self.name, self.offset, self.buffer = name, offset, np.zeros(10_000)

    def get_name(self):
        return self.name

    @tool_method(pure=True, stores=())
    def double(self, x: float, log: str = "", gate: str = "", scale: float = 2.0):
        note(log, x)
        if gate:
            wait_until(Path(gate).exists)
        return ToolResult(x * scale + self.offset)

    @tool_method(stores=())
    def act(self, x: int, log: str = "", gate: str = "", die: bool = False):
        note(log, x)
        if die:
            os.kill(os.getpid(), signal.SIGKILL)
        if gate:
            wait_until(Path(gate).exists)
        return ToolResult(x)

    @tool_method(pure=True, stores=())
    def fail(self, how: str, log: str = "", times: int = 99):
        note(log, os.getpid())
        if len(lines(log) if log else "") > times:
            return ToolResult("recovered")
        if how == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "hang":
            time.sleep(600)
        if how == "nothing":
            return ToolResult([], outcome="no_result")
        raise {
            "memory": RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
            "fault": ToolFault("the camera is unplugged"),
            "bad": BadCall("send less"),
        }.get(how, KeyError("oops"))

    @tool_method(pure=True, stores=("cloud",))
    def cloud(self, seed: int, size: int = 100_000, log: str = "", gate: str = ""):
        note(log, seed)
        if gate:
            wait_until(Path(gate).exists)
        points = np.full(size, float(seed))
        return ToolResult({"cloud": points, "tags": [seed]}, text="a cloud", variables={"cloud": points})

    @tool_method(side_effects=False, stores=("scan",))
    def scan(self):
        return ToolResult(None, variables={"scan": np.random.default_rng().random(100_000)})

    @tool_method(pure=True, stores=())
    def total(self, cloud: np.ndarray, salt: int = 0):
        return ToolResult(float(cloud.sum()))

    @tool_method(pure=True, stores=())
    def crop(self, image: Image.Image, width: int = 2, gate: str = ""):
        if gate:
            wait_until(Path(gate).exists)
        return ToolResult(image.size, image=image.crop((0, 0, width, 1)))

    @tool_method(pure=True, stores=())
    def echo(self, value=None, _secret=None):
        return ToolResult(value if _secret is None else (value, _secret))

    @tool_method(pure=True, stores=())
    def refill(self, number: int):
        self.buffer[:] = number
        return ToolResult(self.buffer, text="")

    def fork_and_die(self, log):
        if (child := os.fork()) == 0:
            time.sleep(600)
            os._exit(0)
        note(log, child)
        os.kill(os.getpid(), signal.SIGKILL)

    def is_on_the_main_thread(self):
        return threading.current_thread() is threading.main_thread()

    def nap(self, seconds):
        time.sleep(seconds)

    def environment(self, *names):
        return {name: os.environ.get(name) for name in names} | {"numpy": np.__version__}


class FakeEncoder(BaseTool):
    """A fake model with a batched step whose results it keeps per image."""

    def __init__(self, log="", gate="", most=99, **options):
        super().__init__(**options)
        self.log, self.gate, self.most = log, gate, most

    def get_name(self):
        return "encoder"

    @batched(max_size=8, keep=16)
    def _encode(self, images):
        note(self.log, len(images))
        if self.gate:
            wait_until(Path(self.gate).exists)
        if len(images) > self.most:
            raise MemoryError
        time.sleep(0.2)
        return [100 // (image.width - 13) for image in images]  # a width of 13 is a bad item

    @tool_method(pure=True, stores=())
    def look(self, image: Image.Image, x: float = 0):
        return ToolResult((self._encode(image), x))


class FakeBrokenTool(FakeTool):
    def __init__(self, once_this_exists=""):
        super().__init__()
        if not once_this_exists or Path(once_this_exists).exists():
            raise FileNotFoundError("weights.pt")


class FakeSlowLoader(FakeTool):
    def __init__(self):
        time.sleep(3600)


def fake(tool_class="FakeTool", **config):
    return {"import_path": f"tests.runtime.fake_tools:{tool_class}", "timeout": 300} | config
