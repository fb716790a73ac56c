"""All views' poses at once, from the matches of every linked pair.

Each view has six numbers for its pose, one for the scale of its depth and one for its focal length. The scale
is free only where the depth is estimated, and the focal length only where it is assumed.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from toolshed.geometry import Array
from toolshed.geometry.cloud import sample_rows
from toolshed.tools._scene.views import Joined, View, groups_of

_SHIFT, _TURN, _SCALE, _FOCAL, _PER_VIEW = slice(0, 3), slice(3, 6), 6, 7, 8
_MATCHES_PER_LINK = 80
_PIXEL_ERROR = 0.001  # of the image's size
#: How far the logarithms of an estimated scale and an assumed focal length are expected to be off.
_SCALE_PRIOR, _FOCAL_PRIOR = 0.3, 0.05
_ROBUST = 2.0  # standard errors, beyond which a match counts less and less
_MAX_LINK_ERROR = 4.0  # the median of a link's matches, in standard errors
_ITERATIONS, _STEP = 25, 1e-6


@dataclass(frozen=True, eq=False)
class Link:
    """Two views that show the same points."""

    source: int  # the view whose depth placed the other
    target: int
    source_pixels: Array
    target_pixels: Array
    pose: Array  # from the source's frame to the target's, in the scale of the source's depth
    scale: float  # brings the target's depth to that scale


def adjust(views: list[View], links: list[Link]) -> Joined:
    """The poses that fit the links best. A link that contradicts the others is dropped."""
    while len(groups := groups_of(len(views), [(link.source, link.target) for link in links])) == 1:
        if not links:
            return Joined(groups, views, np.eye(4)[None])
        matches = _Matches(views, links)
        state = _solve(matches, _chained(views, links), _unknowns(views))
        errors = matches.error_of_links(state)
        if errors.max() <= _MAX_LINK_ERROR:
            return _joined(views, state)
        links = [link for index, link in enumerate(links) if index != errors.argmax()]
    return Joined(groups, views)


def _chained(views: list[View], links: list[Link]) -> Array:
    """A first state, from following the links with the most matches."""
    start = links[0].source
    start = next((index for index, view in enumerate(views) if view.depth_source == "measured"), start)
    poses, scales = {start: np.eye(4)}, {start: 1.0}
    while open_links := [link for link in links if (link.source in poses) != (link.target in poses)]:
        link = max(open_links, key=lambda one: len(one.source_pixels))
        if link.source in poses:
            scales[link.target] = scales[link.source] * link.scale
        else:
            scales[link.source] = scales[link.target] / link.scale
        pose = link.pose.copy()
        pose[:3, 3] *= scales[link.source]
        if link.source in poses:
            poses[link.target] = poses[link.source] @ np.linalg.inv(pose)
        else:
            poses[link.source] = poses[link.target] @ pose
    state = np.zeros((len(views), _PER_VIEW))
    for index, view in enumerate(views):
        pose = np.linalg.inv(poses[0]) @ poses[index]
        state[index, _SHIFT], state[index, _TURN] = (
            pose[:3, 3],
            Rotation.from_matrix(pose[:3, :3]).as_rotvec(),
        )
        state[index, _SCALE] = np.log(scales[index]) if view.depth_source == "estimated" else 0
    return state


def _unknowns(views: list[View]) -> Array:
    """For each number of the state, the unknown that moves it, or -1. Equal cameras share a focal length."""
    unknowns = np.arange(len(views) * _PER_VIEW).reshape(-1, _PER_VIEW)
    unknowns[0, :_SCALE] = -1
    assumed = [view.camera if view.focal_source == "field_of_view" else None for view in views]
    for index, view in enumerate(views):
        if view.depth_source != "estimated":
            unknowns[index, _SCALE] = -1
        unknowns[index, _FOCAL] = unknowns[assumed.index(view.camera), _FOCAL] if assumed[index] else -1
    return unknowns


class _Matches:
    """Each match, once from each of its two views that has depth there. All fields have a row for each."""

    def __init__(self, views: list[View], links: list[Link]) -> None:
        parts = []
        for number, link in enumerate(links):
            rows = sample_rows(len(link.source_pixels), _MATCHES_PER_LINK)
            ends = [(link.source, link.source_pixels[rows]), (link.target, link.target_pixels[rows])]
            for (a, ours), (b, theirs) in (ends, ends[::-1]):
                depth = views[a].depth_at(ours)
                known = np.isfinite(depth)
                points = views[a].camera.back_project(ours[known], depth[known])
                seen = views[b].camera.back_project(theirs[known], 1.0)[:, :2]
                labels = np.tile([number, a, b], (len(points), 1))
                parts.append((labels, points, seen, views[b].depth_at(theirs[known])))
        labels, self.points, self.seen, self.seen_depth = map(np.concatenate, zip(*parts, strict=True))
        self.link, self.source, self.target = labels.T
        self.ray_error = np.array([_PIXEL_ERROR * max(v.camera.size) / v.camera.fx for v in views])[
            self.target
        ]
        depth_errors = np.array([view.depth_error for view in views])
        self.source_error = depth_errors[self.source]
        self.joint_error = np.hypot(self.source_error, depth_errors[self.target])

    def residuals(self, sources: Array, targets: Array, slack: Array | None = None) -> tuple[Array, Array]:
        """Each match's errors in the image (two) and in depth, in standard errors, and its `slack`.

        An error in a point's depth moves it along a line in the other view. `slack` is the share of an error
        along that line which is forgiven. It is given while derivatives are taken, or they would seek slack.

        Args:
            sources: The state, for each view as the source of a match.
            targets: The state, for each view as the target of a match.
        """
        ours, theirs = sources[self.source], targets[self.target]
        turns = [Rotation.from_rotvec(state[:, _TURN]).as_matrix() for state in (sources, targets)]
        points = self.points * np.exp(ours[:, [_SCALE]] - ours[:, [_FOCAL]] * [1, 1, 0])
        back = turns[1][self.target]
        rays = np.einsum("nji,nj->ni", back, np.einsum("nij,nj->ni", turns[0][self.source], points))
        points = rays + np.einsum("nji,nj->ni", back, ours[:, _SHIFT] - theirs[:, _SHIFT])
        depth = points[:, 2:].clip(min=1e-6)
        projected = points[:, :2] / depth
        error = projected * np.exp(theirs[:, [_FOCAL]]) - self.seen
        line = (rays[:, :2] - projected * rays[:, 2:]) / depth
        length = np.linalg.norm(line, axis=1).clip(min=1e-12)
        if slack is None:
            slack = 1 - self.ray_error / np.hypot(self.ray_error, length * self.source_error)
        error -= line * (slack * (error * line).sum(axis=1) / length**2)[:, None]
        gap = np.nan_to_num((np.log(depth[:, 0] / self.seen_depth) - theirs[:, _SCALE]) / self.joint_error)
        return np.column_stack([error / self.ray_error[:, None], gap]), slack

    def error_of_links(self, state: Array) -> Array:
        errors = np.linalg.norm(self.residuals(state, state)[0], axis=1)
        return np.array([np.median(errors[self.link == number]) for number in range(self.link.max() + 1)])


def _solve(matches: _Matches, state: Array, unknowns: Array) -> Array:
    """Gauss-Newton with Cauchy weights. A match depends on two views, so 16 differences give all slopes."""
    free, size = unknowns >= 0, unknowns.size
    prior = np.zeros(state.shape)
    prior[:, _SCALE], prior[:, _FOCAL] = _SCALE_PRIOR**-2, _FOCAL_PRIOR**-2
    stiffness = np.diag(np.bincount(unknowns[free], prior[free], size) + 1e-6)
    columns = np.hstack([unknowns[matches.source], unknowns[matches.target]]).repeat(3, axis=0)
    used = columns >= 0
    places, nudges = (np.nonzero(used)[0], columns[used]), _STEP * np.eye(_PER_VIEW)
    for _ in range(_ITERATIONS):
        errors, slack = matches.residuals(state, state)
        weights = 1 / np.sqrt(1 + (errors**2).sum(axis=1, keepdims=True) / _ROBUST**2)
        nudged = [matches.residuals(state + nudge, state, slack)[0] for nudge in nudges]
        nudged += [matches.residuals(state, state + nudge, slack)[0] for nudge in nudges]
        slopes = np.stack([(weights * (one - errors)).ravel() / _STEP for one in nudged], axis=1)
        jacobian = sparse.csr_matrix((slopes[used], places), (len(slopes), size))
        pull = jacobian.T @ (weights * errors).ravel() + np.bincount(
            unknowns[free], (prior * state)[free], size
        )
        step = np.linalg.solve((jacobian.T @ jacobian).toarray() + stiffness, -pull)
        state = state + np.where(free, step[unknowns], 0)
        if np.abs(step).max() < 1e-4:
            break
    return state


def _joined(views: list[View], state: Array) -> Joined:
    poses = np.tile(np.eye(4), (len(views), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_rotvec(state[:, _TURN]).as_matrix(), state[:, _SHIFT]
    adjusted = []
    for view, (scale, focal) in zip(views, np.exp(state[:, _SCALE:]).tolist(), strict=True):
        camera = dataclasses.replace(view.camera, fx=view.camera.fx * focal, fy=view.camera.fy * focal)
        depth = None if view.depth is None else view.depth * np.float32(scale)
        adjusted.append(dataclasses.replace(view, camera=camera, depth=depth))
    return Joined([list(range(len(views)))], adjusted, poses)
