"""Grasps from geometry alone: two opposite faces that fit between the fingers."""

from __future__ import annotations

import itertools

import numpy as np
from scipy.spatial import KDTree

from toolshed.geometry import Array
from toolshed.geometry.cloud import sample_rows
from toolshed.grasping import collision
from toolshed.grasping.candidates import Candidates
from toolshed.grasping.gripper import Gripper
from toolshed.grasping.solid import Solid
from toolshed.grasping.view import View, thin

FRICTION_ANGLE = np.radians(25)  # a coefficient of 0.47
_MARGIN = 0.002  # between each open finger and the object
_TRIES_PER_PAIR = 6
_UP = np.array([0.0, 0.0, 1.0])


class Antipodal:
    """Shoots rays into the guessed solid, and tries several gripper poses on each good pair of contacts.

    Args:
        gripper: Its shape.
        samples: The number of candidates.
        approach: The preferred direction in the camera frame, or None for straight down.
        spread: Radians by which the gripper may lean away from it.
    """

    def __init__(self, gripper: Gripper, samples: int, approach: Array | None, spread: float) -> None:
        self._gripper, self._samples, self._approach, self._spread = gripper, samples, approach, spread

    def propose(self, view: View, rng: np.random.Generator) -> Candidates:
        solid, gripper = Solid(view), self._gripper
        middle, closing, width, error = self._pairs(solid, rng, max(1, self._samples // _TRIES_PER_PAIR))
        fits = width < gripper.opening - 2 * _MARGIN
        holds = fits & (error < FRICTION_ANGLE)
        rejected = {"too_wide": np.count_nonzero(~fits), "slippery": np.count_nonzero(fits & ~holds)}

        # Each rejected pair of contacts uses up one sample. The good pairs share the other samples.
        good = np.flatnonzero(holds)
        pair = np.resize(good, self._samples - np.count_nonzero(~holds)) if len(good) else good
        middle, closing, width, error = middle[pair], closing[pair], width[pair], error[pair]
        ideal = -_UP if self._approach is None else self._approach @ view.to_camera[:3, :3]
        plain = np.arange(len(pair)) < len(good)  # a pair's first pose is straight and centred
        lean = rng.uniform(-1, 1, len(pair)) * self._spread * (~plain & (rng.random(len(pair)) < 0.7))
        play = gripper.opening / 2 - width / 2 - _MARGIN
        offset = rng.uniform(-1, 1, len(pair)) * play * (~plain & (rng.random(len(pair)) < 0.5))
        straight = _unit(
            ideal - (closing @ ideal)[:, None] * closing + 1e-6 * np.cross(closing, (0.6, 0.64, 0.48))
        )
        approach = np.cos(lean)[:, None] * straight + np.sin(lean)[:, None] * np.cross(closing, straight)
        poses = gripper.poses(middle + offset[:, None] * closing, closing, approach)

        own = thin(solid.surface, 0.004)
        own = own[sample_rows(len(own), 2500)]
        met = collision.span(gripper, poses, own)
        early = np.maximum(met[:, 1] - met[:, 0] - width, 0)  # the fingers would meet something else first
        room = collision.clearance(gripper, poses, own, between=False)
        lever = np.linalg.norm((middle - solid.centroid)[:, :2], axis=1)
        scores = np.prod(
            [
                _falloff(error, 0.35),
                _falloff(lever, 0.035),
                _falloff(early, 0.01),
                _falloff(offset, 0.025),
                _falloff(np.arccos((approach @ ideal).clip(-1, 1)), 1.2),
                0.3 + 0.7 * _pad_cover(solid, gripper, poses, middle, width),
                0.5 + 0.5 * (room / 0.008).clip(0, 1),
            ],
            axis=0,
        )
        found = Candidates(poses, scores, {reason: int(count) for reason, count in rejected.items() if count})
        found.keep(room > 0, "object")
        return found

    def confidence(self, view: View, survivors: Candidates, clearance: Array) -> Array:
        """Prefer room to spare, and fingers that go where the camera sees nothing in their way."""
        centres, halves = self._gripper.boxes()
        corners = np.array(list(itertools.product((-1, 1), (-1, 1), (-0.3, 0.4, 1))))
        probes = (centres[1:, None] + corners * halves[1:, None]).reshape(-1, 3)
        points = probes @ survivors.poses[:, :3, :3].transpose(0, 2, 1) + survivors.poses[:, None, :3, 3]
        risk = _risk(view, points.reshape(-1, 3)).reshape(points.shape[:2]).mean(axis=1)
        return np.asarray(survivors.scores * (0.5 + 0.5 * (clearance / 0.01).clip(0, 1)) * np.exp(-4 * risk))

    def _pairs(self, solid: Solid, rng: np.random.Generator, count: int) -> tuple[Array, Array, Array, Array]:
        """Each pair's middle, closing direction, width, and worse angle between a normal and that line."""
        pool = solid.surface[rng.integers(len(solid.surface), size=4 * count)]
        normals = solid.normals(pool)
        walls_first = np.argsort(np.abs(normals[:, 2]) > 0.6, kind="stable")[:count]
        starts, closing = pool[walls_first], normals[walls_first]
        closing[np.abs(closing[:, 2]) < np.sin(FRICTION_ANGLE), 2] = 0  # close level where friction allows
        closing[~closing.any(axis=1)] = _UP
        closing = _unit(closing)

        step = solid.cell / 2
        along = np.arange(-3 * solid.cell, self._gripper.opening + 2 * solid.cell, step)
        inside = solid.contains(starts[:, None] - along[:, None] * closing[:, None])
        index = np.arange(len(along))
        entry = inside.argmax(axis=1)
        first_exit = ((index > entry[:, None]) & (~inside | (index == index[-1]))).argmax(axis=1)
        last_exit = index[-1] - inside[:, ::-1].argmax(axis=1) + 1
        # Where a ray crosses a hollow object, such as a cup, half of the grasps pinch the near wall and
        # half span the whole object.
        whole = inside.any(axis=1) & ~inside[:, -1] & (rng.random(count) < 0.5)
        ends = along[0] + step * (np.stack([entry, np.where(whole, last_exit, first_exit)]) - 0.5)
        near, far = starts - ends[..., None] * closing
        cosines = np.minimum(
            (solid.normals(near) * closing).sum(axis=1), -(solid.normals(far) * closing).sum(axis=1)
        )
        return (near + far) / 2, closing, ends[1] - ends[0], np.arccos(cosines.clip(-1, 1))


def _risk(view: View, points: Array) -> Array:
    """From 0 to 1, how likely something unseen is at each point.

    Any surface may go on just behind itself, and the object may go on wherever another one hides it.
    """
    behind = np.nan_to_num(view.behind(points), nan=-1)
    hidden = np.flatnonzero(behind > 0)
    points, depth = points[hidden], behind[hidden]
    tree = KDTree(thin(view.target, 0.005))
    cover = points - depth[:, None] * _unit(points - view.eye)
    by_another = np.isinf(tree.query(cover, distance_upper_bound=0.01 + 2 * view.pixel_size)[0])
    reach = np.full(len(points), np.inf)
    reach[by_another] = tree.query(points[by_another], eps=0.2)[0]
    risk = np.zeros(len(behind))
    risk[hidden] = np.maximum(np.exp(-depth / 0.03), np.exp(-reach / 0.06))
    return risk


def _pad_cover(solid: Solid, gripper: Gripper, poses: Array, middle: Array, width: Array) -> Array:
    """The share of each pad, and of the finger just above it, that has the object right before it."""
    reach = 0.4 * gripper.finger_width
    probes = np.array(list(itertools.product((-1, 1), (-reach, 0, reach), (-1.5 * reach, 0, reach))))
    scale = np.ones((len(poses), 1, 3))
    scale[:, 0, 0] = np.maximum(width / 2 - 0.004, 0)
    points = middle[:, None] + (probes * scale) @ poses[:, :3, :3].transpose(0, 2, 1)
    return np.asarray(solid.contains(points).mean(axis=1))


def _falloff(value: Array, half_at: float) -> Array:
    return 1 / (1 + (value / half_at) ** 2)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
