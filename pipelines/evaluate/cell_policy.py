"""A policy that is a program, not a model: it answers the generated multi-view questions by writing cells.

It gets only what a model gets under `pipeline.interface=code`: the question's text and its cells' output.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed.agent import Message, Provider
from toolshed.sdk.spec import Schema

MARK = re.compile(r"at \(([\d.]+), ([\d.]+)\) in image (\d+)")
_JOIN = "scene = toolkit.scene.reconstruct()\nprint('joined' if 'poses' in scene else 'apart')"


class WriteCells(Provider):
    """Joins the views, measures, and answers from what it printed. Where the tools fail it, it answers A."""

    name = model = "cells"

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        question = next(message.text for message in messages if message.role == "user")
        turns, output = sum(message.role == "assistant" for message in messages), messages[-1].text
        if not turns:
            return _cell("I join the views first.", _JOIN)
        if turns == 1 and re.search(r"^joined$", output, re.M) and (code := _measurement(question)):
            return _cell("Now I measure.", code)
        if measured := re.search(r"^measured (\S+)$", output, re.M):
            return _cell(
                "I take the nearest option.", f"final_answer({nearest_option(question, measured[1])!r})"
            )
        return _cell("The tools gave nothing, so I guess.", "final_answer('A')")


def nearest_option(question: str, measured: str | float) -> str:
    """The letter of the option that is this word, or that is nearest to this number."""
    options = dict(re.findall(r"^\(([A-D])\) (\S+)", question, re.M))
    if measured in options.values():
        return str(next(letter for letter, text in options.items() if text == measured))
    return str(min(options, key=lambda letter: abs(float(options[letter]) - float(measured))))


def _measurement(question: str) -> str | None:
    if pair := re.search(r"From image (\d+) to image (\d+)", question):
        code = f"motion = toolkit.scene.camera_motion(scene, {pair[1]}, {pair[2]})\n"
        if "turn" in question:
            return code + "print('measured', motion['turn_right'])"
        return code + (
            "ways = {way: motion[way] for way in ('forward', 'right')}\n"
            "ways |= {'back': -ways['forward'], 'left': -ways['right']}\n"
            "print('measured', max(ways, key=ways.get))"
        )
    marks = [(int(view), float(x), float(y)) for x, y, view in MARK.findall(question)]
    code = f"places = [toolkit.scene.locate(scene, *mark)['position'] for mark in {marks}]\n"
    return {
        2: code + "print('measured', 100 * np.linalg.norm(places[0] - places[1]))",
        3: code + "print('measured', toolkit.scene.direction(scene, *places)['quadrant'])",
    }.get(len(marks))


def _cell(thought: str, code: str) -> Message:
    return Message("assistant", f"{thought}\n```python\n{code}\n```")
