"""Candidate grasps, and the count of those that were rejected and why."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from toolshed.geometry import Array
from toolshed.grasping.view import View

#: Why a candidate can be rejected, in the order of the checks and in the words of the tool's reply.
REASONS = {
    "too_wide": "are wider than the gripper opens",
    "slippery": "have no two opposite faces to hold",
    "off_mask": "hold nothing of the mask",
    "approach": "come from outside the allowed directions",
    "support": "hit the supporting surface",
    "object": "hit the object itself",
    "scene": "hit other things",
}


@dataclass
class Candidates:
    """Poses in a view's local frame, each with a confidence from 0 to 1."""

    poses: Array
    scores: Array
    rejected: dict[str, int] = field(default_factory=dict)

    def keep(self, passed: Array, reason: str) -> None:
        if failed := int(np.count_nonzero(~passed)):
            self.rejected[reason] = self.rejected.get(reason, 0) + failed
        self.poses, self.scores = self.poses[passed], self.scores[passed]


class Backend(Protocol):
    def propose(self, view: View, rng: np.random.Generator) -> Candidates: ...

    def confidence(self, view: View, survivors: Candidates, clearance: Array) -> Array:
        """The final scores, given each survivor's distance from the other things."""
