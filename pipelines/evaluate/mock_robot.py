"""The original Toolshed's mock-robot evaluation: a question about a grasp becomes an order to pick up."""

from __future__ import annotations

import asyncio
import dataclasses
import re
from collections.abc import Iterator

from omegaconf import DictConfig, OmegaConf

from toolshed import Episode
from toolshed.datasets import Picture
from toolshed.errors import ConfigError, InputError, ToolFault
from toolshed.images import depth_of
from toolshed.scoring import ScorerInput
from toolshed.tool_manifest import TOOL_MANIFEST

from .pipeline import Eval, Sample

_TARGET = re.compile(r"grasp plane (?:for|of|on) (.+?)[?.]*(?:\s+Your answer\b.*)?\Z", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class _Order(Sample):
    scene: Picture  # what the robot's camera shows. The model is not given it.


class MockRobotEval(Eval):
    """Counts the questions for which the model has the robot execute a grasp."""

    def __init__(self, cfg: DictConfig) -> None:
        scorer = {"data": {"task": f"{__name__}:executed_grasp"}}
        super().__init__(DictConfig(OmegaConf.merge(cfg, scorer)))

    def check(self) -> None:
        tools = {key: tool or {} for key, tool in (self.config.get("tools") or {}).items()}
        classes = [tool.get("import_path") or TOOL_MANIFEST.get(key) for key, tool in tools.items()]
        if TOOL_MANIFEST["mock_robot"] not in classes:
            raise ConfigError("pipeline=mock_robot needs the tool mock_robot, as tools=paper_17 has it.")
        super().check()
        for _ in self.samples():  # each must name its object
            pass

    def samples(self) -> Iterator[Sample]:
        for sample in super().samples():
            question = sample.question
            if not (target := _TARGET.search(question.text)):
                raise InputError(
                    f"{question.id} does not ask for the `grasp plane for` an object, as those of "
                    "data=bopgrasp do, so it cannot become an order."
                )
            order = f"Pick up {target[1]} with the robot."
            ordered = dataclasses.replace(question, text=order, pictures=())
            yield _Order(sample.id, ordered, sample.repeat, question.pictures[0])

    async def prepare_episode(self, sample: Sample, episode: Episode) -> None:
        """Give the robot's camera the picture, with its measured depth or else an estimate."""
        assert isinstance(sample, _Order) and episode.toolkit is not None
        image = await asyncio.to_thread(sample.scene.load)
        sensors = episode.context["_mock_data"] = {"mock_image": image}
        if depth_of(image) is None and "depth_estimator" in episode.toolkit.specs:
            depth = await episode.toolkit.acall_tool("depth_estimator", "estimate_depth", image)
            if depth.is_error:
                raise ToolFault(f"The mock robot's camera got no depth: {depth.text}")
            if depth.outcome == "ok":
                value = await asyncio.to_thread(lambda: depth.value)
                sensors |= {f"mock_{name}": value[name] for name in ("depth_map", "focal_length_px")}


def executed_grasp(sample: ScorerInput) -> float:
    """1 if the mock robot, whose every well-formed grasp succeeds, was sent one."""
    return float(
        any(call["name"] == "robot.execute_grasp" and call["outcome"] == "ok" for call in sample.calls)
    )
