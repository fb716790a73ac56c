"""A fake world for the recipe: two tools, questions about a dot, and trainers that only take notes."""

import json
import os
import socket
import time
from pathlib import Path

import numpy as np
from PIL import Image

from toolshed import BaseTool, ToolFault, tool_method
from toolshed.agent import Message, Provider, ToolCall, Usage, hermes
from toolshed.agent.providers.local import LocalProvider
from toolshed.datasets import Dataset


class FakePointer(BaseTool):
    """Finds the dot."""

    def get_name(self):
        return "pointer"

    @tool_method(pure=True, stores=())
    def find(self, image: Image.Image):
        """The dot's column."""
        return int(np.asarray(image)[0, :, 0].argmax())

    @tool_method(pure=True, stores=())
    def width(self, image: Image.Image):
        """The image's width."""
        return image.width


class FakeJudge(BaseTool):
    """Compares."""

    def get_name(self):
        return "judge"

    @tool_method(pure=True, stores=())
    def is_left(self, column: int):
        """Whether a column is in the left half."""
        return "Yes" if column < 32 else "No"


def questions(out, count, lefts=2):
    """Of every `lefts` dots, all but one are on the left."""
    with (out / "questions.jsonl").open("w") as file:
        for number in range(count):
            left = number % lefts > 0
            image = Image.new("RGB", (64, 8), (0, number, 0))
            image.putpixel((number % 32 + 32 * (not left), 0), (255, 0, 0))
            image.save(out / f"{number}.png")
            row = {
                "question": "Is the dot left?",
                "answer": "Yes" if left else "No",
                "image": f"{number}.png",
            }
            file.write(json.dumps(row | {"type": "ab"[number // lefts % 2]}) + "\n")


def model(out):
    (out / "weights.json").write_text("[]")


def train(
    *, model, data, out, seed, toolkit=None, functions=(), limits=None, lesson="", fail_if="", wait_for=""
):
    """Adds its lesson to the weights, and notes what it was given."""
    (out / "checkpoints").mkdir(exist_ok=True)
    (out / "checkpoints/first").touch()
    if fail_if and Path(fail_if).exists():
        raise ToolFault("the fake trainer is out of memory")
    while wait_for and not Path(wait_for).exists():
        time.sleep(0.1)
    if toolkit:
        question = next(iter(Dataset(path=data)))
        with toolkit.episode([question.pictures[0].load()], allowed=functions) as episode:
            assert episode.call("pointer.find", {"image_index": 0}).outcome == "ok"
            system = hermes.render_system(question.system, episode.schemas())
    else:
        system = json.loads(data.read_text())[0]["system"]
    notes = {"functions": functions, "system": system, "seed": seed, "host": socket.gethostname()}
    notes |= {
        "tools": toolkit and toolkit.get_active_tools(),
        "cards": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }
    with (out / "notes.jsonl").open("a") as file:
        file.write(json.dumps(notes) + "\n")
    (out / "model").mkdir(exist_ok=True)
    (out / "model/weights.json").write_text(json.dumps([*lessons(model), lesson]))
    return out / "model"


def lessons(model):
    return json.loads(Path(model, "weights.json").read_text())


def solve(messages, tools):
    replies = [message.text for message in messages if message.role == "tool"]
    if not replies:
        return "I look for the dot.", ToolCall("pointer.find", {"image_index": 0})
    if len(replies) == 1 and any(tool["function"]["name"] == "judge.is_left" for tool in tools):
        return "", ToolCall("judge.is_left", {"column": int(replies[0])})
    return f"So it is. <answer>{'Yes' if int(replies[0]) < 32 else 'No'}</answer>", None


class FakeTeacher(Provider):
    """Each turn costs 90 + 10 tokens. It is wrong about every `wrong_every`th image."""

    def __init__(self, wrong_every=1000, model="teacher"):
        self.wrong_every, self.model = wrong_every, model

    async def generate(self, messages, tools, options):
        text, call = solve(messages, tools)
        number = messages[1].images[0].getpixel((0, 1))[1]
        if not call and number % self.wrong_every == self.wrong_every - 1:
            text = "<answer>No</answer>" if "Yes" in text else "<answer>Yes</answer>"
        return Message("assistant", text, tool_calls=[call] if call else [], usage=Usage(90, 10))


class FakeStudent(LocalProvider):
    """Uses the tools once it has had the lesson `pointing` or `rl`. Until then it says yes."""

    async def generate(self, messages, tools, options):
        if not tools or not {"pointing", "rl"} & set(lessons(self.model)):
            return Message("assistant", "<answer>Yes</answer>")
        text, call = solve(messages, tools)
        return Message("assistant", text, tool_calls=[call] if call else [])
