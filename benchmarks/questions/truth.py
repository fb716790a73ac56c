"""A question's exact answer, from its words and the simulator's state. The annotations are never read."""

from __future__ import annotations

import math
import re

import numpy as np

from toolshed.scoring import read_truth, score
from toolshed.sim.scene import Scene, SceneObject

#: The share of a mask's pixels that must be right answers.
MASK_PRECISION = 0.9

_NAME = re.compile(r"the (?:(leftmost|rightmost) )?(\w+) object")
_LESS = r"\b(right|below|bottom|farther from|further from|shorter|smaller|lower|nearer to the ground)\b"
_SIDES = {"left": (-1, 0), "right": (1, 0), "in front": (0, -1), "behind": (0, 1)}


def agrees(scene: Scene, kind: str, text: str, answer: str) -> bool:
    """False too if a name fits no object in view, or several. A length must be within 10%."""
    if kind == "count":
        return int(answer) == len(_in_view(scene, re.search(r"(\w+) objects", text)[1]))
    named = [_resolve(scene, side, colour) for side, colour in _NAME.findall(text)]
    if any(one is None for one in named):
        return False
    if kind in ("pointing", "free_space"):
        right = named[0].mask if kind == "pointing" else _free(scene, named[0], text)
        return bool(right[read_truth("point_in_mask", answer)].mean() >= MASK_PRECISION)
    if kind == "fit":
        one, first, second = (named[2], *named[:2])
        gap = scene.gaps[_index(scene, first), _index(scene, second)]
        return (answer == "Yes") == (gap > min(one.extent[:2]))
    if kind in _LENGTHS:
        return bool(score("number", f"<answer>{answer}</answer>", f"{_LENGTHS[kind](*named)} m")["correct"])
    reference = named.pop(0 if "(A)" in text else 1) if kind == "closer_to" else None
    first, second = (_amount(scene, kind, one, reference) for one in named)
    asks_for_less = bool(re.search(_LESS, _NAME.sub("", text)))
    return (answer in ("A", "Yes")) == ((first > second) != asks_for_less)


_LENGTHS = {
    "distance": lambda first, second: math.dist(first.centre, second.centre),
    "camera_distance": lambda one: np.linalg.norm(one.centre),
    "size": lambda one: one.extent.max(),
    "height": lambda one: one.extent[2],
}


def _amount(scene: Scene, kind: str, one: SceneObject, reference: SceneObject | None) -> float:
    """How left, how high, how near and so on the object is."""
    row, column = np.argwhere(one.mask).mean(axis=0)
    amounts = {
        "left_right": -column,
        "above_below": -row,
        "nearer": -np.linalg.norm(one.centre),
        "closer_to": reference and -math.dist(one.centre, reference.centre),
        "taller": one.extent[2],
        "longer": one.extent.max(),
        "higher": one.centre @ scene.table_pose[:3, 2],
    }
    return float(amounts[kind])


def _free(scene: Scene, one: SceneObject, text: str) -> np.ndarray:
    """The table's pixels within the stated reach, on the stated side of the object."""
    rows, columns = np.indices(scene.depth.shape)
    offsets = scene.camera.back_project(np.stack([columns, rows], -1), scene.depth) - one.centre
    right = np.array([1.0, 0, 0])  # the simulator's camera is never rolled
    level = offsets @ np.stack([right, np.cross(scene.table_pose[:3, 2], right)], axis=1)
    side = _SIDES[re.search(r"\b(left|right|in front|behind)\b", text)[1]]
    reach = float(re.search(r"(\d+) cm", text)[1]) / 100
    return scene.table_mask & (level @ side > 0) & (np.linalg.norm(level, axis=-1) <= reach)


def _in_view(scene: Scene, colour: str) -> list[SceneObject]:
    return [one for one in scene.objects if one.colour == colour and one.mask.any()]


def _resolve(scene: Scene, side: str, colour: str) -> SceneObject | None:
    alike = sorted(_in_view(scene, colour), key=lambda one: np.argwhere(one.mask)[:, 1].mean())
    if not alike or (len(alike) > 1 and not side):
        return None
    return alike[-1 if side == "rightmost" else 0]


def _index(scene: Scene, one: SceneObject) -> int:
    return next(index for index, other in enumerate(scene.objects) if other is one)
