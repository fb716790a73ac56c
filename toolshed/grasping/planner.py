"""From a back end's candidates to one grasp, through the checks that both back ends share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from toolshed.geometry import Array, PointCloud
from toolshed.grasping import collision
from toolshed.grasping.candidates import REASONS, Backend
from toolshed.grasping.gripper import Gripper
from toolshed.grasping.view import View, make_view, thin

#: Below this confidence, the mask is suspected of showing only a part of the object.
DOUBTFUL = 0.2


@dataclass(frozen=True)
class Plan:
    pose: Array | None  # in the camera frame; None if no candidate survived
    confidence: float
    survivors: int
    rejected: dict[str, int]  # by the keys of `REASONS`
    widened: bool = False  # the mask alone gave no good grasp, so it was taken for a part of the object

    @property
    def candidates(self) -> int:
        return self.survivors + sum(self.rejected.values())


@dataclass(frozen=True)
class Planner:
    backend: Backend
    gripper: Gripper
    approach: Array | None  # a unit vector in the camera frame; None is into the supporting surface
    max_angle: float  # radians between a grasp's approach and that direction
    clearance: float
    widen: bool

    def plan(self, scene: PointCloud, chosen: PointCloud, mask: Array, seed: int) -> Plan:
        view = make_view(scene, chosen, mask)
        plan = self._plan(view, seed)
        if plan.confidence < DOUBTFUL and self.widen and (whole := view.widened()):
            second = self._plan(whole, seed, masked=view.target)
            return second if second.confidence > plan.confidence else plan
        return plan

    def _plan(self, view: View, seed: int, masked: Array | None = None) -> Plan:
        found = self.backend.propose(view, np.random.default_rng(seed))
        if masked is not None:  # the added points may be a neighbour, so the grasp must hold masked ones
            low, high = collision.span(self.gripper, found.poses, thin(masked, 0.005)).T
            found.keep(low <= high, "off_mask")
        wanted = np.array([0, 0, -1]) if self.approach is None else self.approach @ view.to_camera[:3, :3]
        found.keep(found.poses[:, :3, 2] @ wanted >= np.cos(self.max_angle) - 1e-6, "approach")
        if view.has_floor:
            found.keep(collision.height_above_floor(self.gripper, found.poses) >= self.clearance, "support")
        room = collision.clearance(self.gripper, found.poses, view.obstacles(), between=True)
        found.keep(room >= self.clearance, "scene")
        rejected = {reason: found.rejected[reason] for reason in REASONS if reason in found.rejected}
        if not len(found.poses):
            return Plan(None, 0.0, 0, rejected)
        scores = self.backend.confidence(view, found, room[room >= self.clearance])
        pose = view.to_camera @ found.poses[scores.argmax()]
        return Plan(pose, float(scores.max()), len(scores), rejected, widened=masked is not None)
