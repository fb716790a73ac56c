"""A grasp for a masked object: from GraspGen, or from a planner that needs no weights."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from toolshed._util.host.cuda import granted_cards
from toolshed._util.settings import parse_settings
from toolshed.errors import BadCall, ConfigError, unknown
from toolshed.geometry import Array
from toolshed.geometry.cloud import camera_and_pixels
from toolshed.grasping.antipodal import Antipodal
from toolshed.grasping.candidates import REASONS, Backend
from toolshed.grasping.graspgen import FRANKA, REPOSITORY, GraspGen, published_name
from toolshed.grasping.gripper import KEY_POINTS, Gripper, transform
from toolshed.grasping.picture import draw_gripper
from toolshed.grasping.planner import Plan, Planner
from toolshed.scoring.coordinates import GRASP_LABELS
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._vision import checks

MIN_POINTS = 20
MAX_SAMPLES = 50_000
_SAMPLES = {"antipodal": 2400, "graspgen": 200}
_FACTS = ("confidence", "points", "kept", "total", "candidates", "survivors", "rejected", "reasons", "status")
_ADVICE = {
    "too_wide": "The object may be too large for this gripper.",
    "slippery": "Check that the mask covers the whole object.",
    "approach": "The object may be reachable only from the side.",
    "support": "The object may be too flat to pick up.",
    "object": "The object may be too large for this gripper.",
    "scene": "Move a neighbour away first, or check that the mask covers the whole object.",
}


class _Ranges(BaseModel, strict=True):
    samples: int = Field(ge=1, le=MAX_SAMPLES)
    seed: int = Field(ge=0, le=2**63)
    max_approach_degrees: float = Field(ge=0, le=180)
    clearance: float = Field(ge=0, le=0.1)


class GraspGeneratorTool(BaseTool):
    """Plan how a parallel gripper can pick up an object without hitting anything.

    Args:
        gripper_config: GraspGen's YAML file, with its checkpoints beside it. A name from its repository
            on the hub, such as `checkpoints/graspgen_franka_panda.yml` (the default), is fetched.
        backend: `antipodal` or `graspgen`. By default GraspGen if there is a `gripper_config` or the
            worker has a GPU.
        approach: Where the gripper should head: `down` into the supporting surface, a direction
            [x, y, z] in the camera frame, or `any`.
        max_approach_degrees: How far from that direction it may head.
        clearance: Metres to keep from everything but the object.
        samples: Candidates to draw: by default 2,400, or 200 for GraspGen.
        seed: Seeds the sampling. A program may pass another to one call as `_seed`.
        widen_mask: If the mask gives no good grasp, try again with all that hangs together with it in 3D.
        gripper: Sizes that differ from the Franka hand's; see `toolshed.grasping.gripper.Gripper`.
    """

    def __init__(
        self,
        gripper_config: str | None = None,
        backend: str | None = None,
        approach: str | Sequence[float] = "down",
        max_approach_degrees: float = 60.0,
        clearance: float = 0.002,
        samples: int | None = None,
        seed: int = 0,
        widen_mask: bool = True,
        gripper: Mapping[str, float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        has_gpu = "TOOLSHED_ROUTER_NAME" in os.environ and granted_cards()  # as a worker, and not a shell's
        backend = backend or ("graspgen" if gripper_config or has_gpu else "antipodal")
        if backend not in _SAMPLES:
            raise ConfigError(unknown("grasp backend", backend, _SAMPLES))
        samples = _SAMPLES[backend] if samples is None else samples
        numbers = {"samples": samples, "seed": seed, "max_approach_degrees": max_approach_degrees}
        parse_settings(_Ranges, numbers | {"clearance": clearance}, "grasp_generator")
        direction, hand = _direction(approach), parse_settings(Gripper, gripper, "gripper")
        angle = math.pi if direction is None and approach == "any" else math.radians(max_approach_degrees)
        source: Backend
        if backend == "antipodal":
            source = Antipodal(hand, samples, direction, min(angle, math.radians(100)))
        else:
            source = model = GraspGen(gripper_config or FRANKA, samples, has_gripper_sizes=bool(gripper))
            self.version = model.version
        self._planner, self._seed = Planner(source, hand, direction, angle, clearance, widen_mask), seed

    @classmethod
    def models(cls, args: Mapping[str, Any]) -> list[str]:
        """The hub ids that a tool with these arguments downloads."""
        is_published = published_name(args.get("gripper_config") or FRANKA)
        return [REPOSITORY] if cls.needs_recipe(args) and is_published else []

    @classmethod
    def needs_recipe(cls, args: Mapping[str, Any]) -> bool:
        """Whether these arguments name GraspGen, and so need the environment of the tool set's recipe."""
        return args["backend"] == "graspgen" if args.get("backend") else bool(args.get("gripper_config"))

    def get_name(self) -> str:
        return "grasp_generator"

    @tool_method(pure=True, stores=("grasp_pose",), facts=_FACTS)
    def compute_grasp(
        self,
        point_cloud: Any,
        mask: Any,
        image: Image.Image,
        focal_length_px: float,
        _seed: int | None = None,
    ) -> ToolResult:
        """Find a collision-free grasp of the masked object.

        [[if:text]]Gives the grasp's confidence and five (x, y) points of the gripper, in fractions of the
        image: its center, left and right finger base, and left and right finger tip.[[/if:text]]
        [[if:image]]Returns the image with the gripper in cyan.[[/if:image]]
        [[if:vars]]Stores the gripper's 4x4 pose in the camera frame as $grasp_pose.[[/if:vars]]

        Args:
            point_cloud: The whole scene's N x 3 points in metres, such as $point_cloud.
            mask: The object's mask, such as $segmentation_mask.
            image: The image that the cloud and the mask come from.
            focal_length_px: The focal length in pixels, such as $focal_length_px.
        """
        image = checks.photo(image)
        scene, mask, chosen = checks.cloud_and_mask(
            point_cloud, checks.mask("mask", mask, image.size), focal_length_px
        )
        if _seed is not None and _seed < 0:
            raise BadCall(f"_seed is {_seed}. Send a whole number from 0 up.")
        if len(chosen) < MIN_POINTS:
            raise BadCall(
                f"Only {len(chosen)} points of point_cloud lie in mask, and a grasp needs {MIN_POINTS}. "
                "Send a mask of the whole object."
            )
        plan = self._planner.plan(scene, chosen, mask, self._seed if _seed is None else _seed)
        reasons = ", ".join(f"{count} {REASONS[reason]}" for reason, count in plan.rejected.items())
        tally = {"candidates": plan.candidates, "survivors": plan.survivors, "rejected": plan.rejected}
        facts = tally | {"kept": len(chosen), "total": len(scene), "reasons": reasons}
        counts = (
            f"Used {len(chosen)}/{len(scene)} points. {plan.candidates} candidates -> {plan.survivors} "
            f"collision-free{f' ({reasons})' if reasons else ''}."
        )
        if plan.pose is None:
            return ToolResult(
                {"grasp_pose": None, "grasp_confidence": 0.0, "projected_axes_px": None} | tally,
                text=f"No collision-free grasps found. {counts} {_advice(plan)}",
                outcome="no_result",
                facts=facts | {"confidence": 0.0, "points": [], "status": _why_none(plan)},
            )

        pixels = camera_and_pixels(scene)[0].project(transform(plan.pose, KEY_POINTS))
        points = pixels / image.size
        lines = [f"{name}: ({x:.3f}, {y:.3f})" for name, (x, y) in zip(GRASP_LABELS, points, strict=True)]
        widened = (
            " The mask alone gave no good grasp, so this one is on what is joined to it."
            if plan.widened
            else ""
        )
        pose = plan.pose.tolist()
        return ToolResult(
            {"grasp_pose": pose, "grasp_confidence": plan.confidence, "projected_axes_px": pixels.tolist()}
            | tally,
            text="\n".join(
                [f"Found a grasp with confidence {plan.confidence:.3f}. {counts}{widened}", *lines]
            ),
            image=None
            if self.no_output_image
            else draw_gripper(image, scene, self._planner.gripper, plan.pose),
            variables={"grasp_pose": pose},
            facts=facts | {"confidence": plan.confidence, "points": points.tolist(), "status": "found"},
        )


def _why_none(plan: Plan) -> str:
    """`approach` if every candidate that reached the filter on directions failed it, else `collision`."""
    return "approach" if [*plan.rejected][-1:] == ["approach"] else "collision"


def _advice(plan: Plan) -> str:
    if not plan.rejected:
        return _ADVICE["slippery"]
    # The checks run in order, so the best candidates failed the last one that rejected a tenth or more.
    return _ADVICE[[reason for reason, count in plan.rejected.items() if count >= plan.candidates / 10][-1]]


def _direction(approach: str | Sequence[float]) -> Array | None:
    if isinstance(approach, str) and approach in ("down", "any"):
        return None
    try:
        direction = checks.numbers("approach", approach, (3,), "down, any, or [x, y, z] in the camera frame")
    except BadCall as error:
        raise ConfigError(str(error)) from None
    if not direction.any():
        raise ConfigError("approach is [0, 0, 0]; give a direction, or `any`.")
    return np.asarray(direction / np.linalg.norm(direction))
