"""Two policies that are programs, not models: a floor for any benchmark, and a check of the tools.

Both get only what a model gets: the question's text and the tools' replies.
"""

from __future__ import annotations

import json
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toolshed.agent import Message, Provider, ToolCall
from toolshed.geometry import Array, Camera
from toolshed.scoring.coordinates import GRASP_LABELS, Point, read_points
from toolshed.sdk.spec import Schema

_DEPTH = "depth_estimator.estimate_depth_with_pointcloud"
_SCENE = {"point_cloud": "$point_cloud", "mask": "$segmentation_mask", "focal_length_px": "$focal_length_px"}
_ROUGHLY_UP = np.array([0, -0.75, -0.66])  # for a camera that looks down at a table


class Guess(Provider):
    """Answers in the right form without looking, near any point that the question gives."""

    name = model = "guess"

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        return _answer(_guess(_question(messages), options), "I guess.")


class Measure(Provider):
    """Answers the generated benchmark from the tools' replies. Where they fail it, it guesses and says so."""

    name = model = "measure"

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        question = _question(messages)
        replies = [message for message in messages if message.role == "tool"]
        calls = _plan(question)
        if not calls or {call.name for call in calls} - {tool["function"]["name"] for tool in tools}:
            return _answer(_guess(question, options), "No tool here measures this, so I guess.")
        if not replies:
            return Message("assistant", "<think>I will measure what is marked.</think>", tool_calls=calls)
        if any(reply.outcome != "ok" for reply in replies):
            return _answer(_guess(question, options), "A tool found nothing, so I guess.")
        return _answer(*_conclude(question, [reply.text for reply in replies]))


def _plan(question: str) -> list[ToolCall]:
    marks = read_points(question)
    calls = [ToolCall(_DEPTH, {"image_index": 0})]
    if re.search("closer to the camera|farther from the camera", question) and len(marks) == 2:
        return calls + [
            ToolCall("vision_ops.index_at", {"data": "$depth_map", "u": u, "v": v}) for u, v in marks
        ]
    if not marks or not re.search("nearer to|longest side|free spot|8 corners|gripper", question):
        return []
    for x, y in marks:
        calls.append(ToolCall("sam2.segment_from_point", {"image_index": 0, "x": x, "y": y}))
        if "gripper" in question:
            calls.append(ToolCall("grasp_generator.compute_grasp", {**_SCENE, "image_index": 0}))
        else:
            calls.append(ToolCall("bounding_box.compute_bbox", dict(_SCENE)))
    return calls


def _conclude(question: str, replies: list[str]) -> tuple[str, str]:
    """The answer, and the reason for it."""
    if "the camera?" in question:
        a, b = (_numbers(reply)[-1] for reply in replies[1:])
        return "A" if (a < b) == ("closer" in question) else "B", f"A is {a:.3f} m away and B {b:.3f} m."
    if "gripper" in question:
        return _grasp(read_points(replies[-1])[-5:]), "The grasp tool gave these points."
    if "8 corners" in question:
        return str(_listed(replies[-1], "2D corners").tolist()), "These are the fitted box's corners."
    boxes = replies[2::2]
    if "nearer to" in question:
        first, *others = (_listed(box, "3D corners").mean(axis=0) for box in boxes)
        near, far = (np.linalg.norm(first - other) for other in others)
        return "Yes" if near < far else "No", f"The two distances are {near:.3f} m and {far:.3f} m."
    if "free spot" in question:
        return _free_spot(question, replies[0], boxes[0]), "I moved sideways from the box's foot."
    sides = [round(100 * float(_listed(box, "Extent").max()), 1) for box in boxes]
    reason = f"The longest sides, in cm: {sides}."
    if lengths := re.findall(r"\(([A-D])\) ([\d.]+) cm", question):
        return min(lengths, key=lambda option: abs(np.log(float(option[1]) / max(sides[0], 0.1))))[0], reason
    return str([read_points(question)[int(np.argmax(sides))]]), reason


def _free_spot(question: str, depth_reply: str, box_reply: str) -> str:
    corners, edges = _listed(box_reply, "3D corners"), _listed(box_reply, "Edges")
    sides = corners[edges[:, 0]] - corners[edges[:, 1]]
    along = np.abs(sides @ _ROUGHLY_UP) / np.maximum(np.linalg.norm(sides, axis=1), 1e-9)
    upright = sides[along.argmax()]
    foot = corners.mean(axis=0) - upright * np.sign(upright @ _ROUGHLY_UP) / 2
    foot[0] += _numbers(question)[0] / 100 * (1 if "to the right" in question else -1)
    width, height = _numbers(depth_reply)[:2]
    camera = Camera.centred(_numbers(depth_reply.partition("focal length")[2])[0], int(width), int(height))
    return str([tuple(camera.project_normalized(foot).round(3).tolist())])


def _guess(question: str, options: Mapping[str, Any]) -> str:
    rng = random.Random(f"{options.get('seed')} {question}")
    if letters := re.findall(r"(?:^|\s)\(?([A-H])[.)] ", question):
        return str(rng.choice(letters))
    x, y = rng.choice(read_points(question) or [(rng.uniform(0.2, 0.8), rng.uniform(0.2, 0.8))])
    w, h = rng.uniform(0.04, 0.1), rng.uniform(0.06, 0.12)
    if re.search(r"(?i)\bgrasp", question):
        return _grasp([(x, y - 2 * h), (x - w, y - 2 * h), (x + w, y - 2 * h), (x - w, y), (x + w, y)])
    if re.search(r"(?i)corners|cuboid|bounding box", question):
        faces = [(x + dx * w, y + dy * h) for dx, dy in ((-0.7, -1), (0.7, -1), (0.7, 1), (-0.7, 1))]
        return str(np.round(faces * 2, 3).tolist())
    if re.search(r"(?i)\bhow (many|far|tall|long|wide|high)\b|\bwhat is the (distance|size|ratio)", question):
        return str(rng.randint(1, 5))
    if re.search(r"(?i)\byes\b", question) or not re.search(r"(?i)point|\(x, ?y\)", question):
        return rng.choice(["Yes", "No"])
    if "free spot" in question:
        x += rng.uniform(0.1, 0.3) * (1 if "to the right" in question else -1)
    return str([(round(x, 3), round(y, 3))])


def _question(messages: Sequence[Message]) -> str:
    return next(message.text for message in messages if message.role == "user")


def _answer(answer: str, reason: str) -> Message:
    return Message("assistant", f"<think>{reason}</think>\n<answer>{answer}</answer>")


def _grasp(points: Sequence[Point]) -> str:
    return ", ".join(f"{name}: [{x:.3f}, {y:.3f}]" for name, (x, y) in zip(GRASP_LABELS, points, strict=True))


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", text)]


def _listed(reply: str, label: str) -> Array:
    line = next(line for line in reply.splitlines() if line.startswith(label))
    return np.array(json.loads(line.partition(": ")[2]))
