"""The recipe as a list of steps: what each depends on, what it needs to run, and the summary."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from omegaconf import DictConfig, OmegaConf

from toolshed._util.files import write_json
from toolshed._util.settings import parse_settings
from toolshed.agent import Limits
from toolshed.errors import ConfigError, unknown
from toolshed.model_server import ServedProvider
from toolshed.run_settings import deciding_settings, tool_settings
from toolshed.tracing import TracingSettings

from .checks import Checks
from .recipe import Node, Recipe
from .stages import Stages
from .steps import Ledger, Result, Step

if TYPE_CHECKING:
    from toolshed import ToolkitClient

STAGES = ("pointing", "teacher", "sft", "rl", "eval")
_PROMPT = ("recipe.seed", "recipe.system_prompt", "recipe.limits")


class Dirl:
    """Built from the whole config, like a `Pipeline`. The launcher asks `stages_left` and `settings_for`."""

    operational = ("recipe.concurrency", "*.gpus", "*.python", "*.llama_factory")

    def __init__(self, cfg: DictConfig) -> None:
        self._config = config = cast(dict[str, Any], OmegaConf.to_container(cfg, resolve=True))
        if not (config.get("recipe") or {}).get("name"):
            raise ConfigError(
                "Choose a recipe: recipe=tiny runs on a CPU, and recipe=paper on two GPU nodes."
            )
        self._recipe = parse_settings(Recipe, config["recipe"], "recipe")
        stages = config["stages"]
        self._chosen: list[str] = stages if isinstance(stages, list) else [stages]
        for stage in self._chosen:
            if stage not in STAGES:
                raise ConfigError(unknown("stage", stage, STAGES))
        if not config["out"] or config["shard"]["count"] > 1:
            raise ConfigError("A recipe runs in one folder. Give out=DIR, and no shard.count.")
        self._out = Path(config["out"])
        self._ledger = Ledger(self._out)
        self._stages = Stages(config, self._recipe, self._out)

    def check(self) -> None:
        TracingSettings.parse(self._config.get("tracing"))
        Limits.parse(self._recipe.limits)
        if not self._config["tools"]:
            raise ConfigError("The recipe needs tools. Choose them with tools=NAME.")
        if (self._out / "run.json").exists():
            raise ConfigError(f"{self._out} is another command's run folder. Give another out=DIR.")
        for step in self._left():
            step.check()

    def stages_left(self) -> list[str]:
        return list(dict.fromkeys(step.stage for step in self._left()))

    def settings_for(self, stages: Sequence[str]) -> dict[str, Any]:
        """The settings that run just these stages, with only the tools and nodes that they use."""
        tools, cluster = self._config["tools"], self._config["cluster"]
        using = set(stages) - ({"sft"} if "teacher" in self._recipe.sft.shares else set())
        builds_model = isinstance(self._recipe.model, dict) and {"pointing", "sft"} & set(stages)
        if not builds_model:  # the function that builds a base model may call any tool
            tools = self._pointing_tools() if using == {"pointing"} else tools if using else {}
        if cluster["kind"] == "slurm" and not tools:
            cluster = cluster | {"nodes": 1, "trainer_nodes": 0, "gpus_per_node": None, "cpus_per_node": None}
        elif cluster["kind"] == "slurm" and not self._gpus(stages):
            cluster = cluster | {
                "nodes": max(1, cluster["nodes"] - cluster["trainer_nodes"]),
                "trainer_nodes": 0,
            }
        return {"stages": list(stages), "tools": tools, "cluster": cluster}

    def extra_gpus(self) -> int:
        return self._gpus(self._chosen)

    def use_gpus(self, cards: list[str]) -> None:
        self._stages.cards = cards

    def run(self, toolkit: ToolkitClient | None) -> dict[str, Any]:
        self._stages.toolkit = toolkit
        incomplete = []
        for step in self._left():
            print(f"dirl: {step.name}", file=sys.stderr, flush=True)
            started = time.monotonic()
            if self._ledger.run(step).get("incomplete"):
                incomplete.append(step.name)
            print(f"dirl: {step.name} took {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
            self._summarize(incomplete)
        summary = self._summarize(incomplete)
        width = max(map(len, [*summary["steps"], *incomplete]), default=0)
        for name, result in summary["steps"].items():
            print(f"{name:<{width}}  {', '.join(f'{key} {value}' for key, value in result.items())}")
        for name in incomplete:
            print(f"{name:<{width}}  incomplete: the same command runs what is missing")
        print(f"Results are in {self._out}")
        return summary

    def _summarize(self, incomplete: list[str]) -> Result:
        steps = self._ledger.results()
        headline = {
            name.removeprefix("eval/"): steps[name]["score"] for name in steps if name.startswith("eval/")
        }
        summary = {
            "pipeline": "dirl",
            "exit_code": int(bool(incomplete)),
            "headline": headline,
            "steps": steps,
        }
        self._out.mkdir(parents=True, exist_ok=True)
        write_json(self._out / "summary.json", summary)
        return summary

    def _left(self) -> list[Step]:
        return self._ledger.left([step for step in self._steps() if step.stage in self._chosen])

    def _steps(self) -> Iterator[Step]:
        """In order. A stage whose traces SFT would not use runs only if it is asked for without SFT."""
        recipe, work, check = self._recipe, self._stages, Checks(self._config, self._recipe)
        tools, pointing_tools = tool_settings(self._config["tools"]), tool_settings(self._pointing_tools())
        wanted = (
            [*recipe.sft.shares, *({"pointing"} & set(recipe.evaluate))] if "sft" in self._chosen else STAGES
        )
        if "pointing" in wanted:
            asked = (*_PROMPT, "recipe.pointing.functions", "recipe.pointing.data")
            yield Step(
                "pointing",
                work.train_pointing,
                self._settings(*asked, "recipe.model", "recipe.pointing.trainer") | pointing_tools,
                check.pointing,
                adjustable=("recipe.pointing.trainer.",),
                trains=True,
            )
            stops: tuple[str, ...] = ("recipe.keep", "recipe.pointing.traces")
            settings = self._settings(*asked, *stops, "recipe.student", "recipe.pointing.temperature")
            yield Step(
                "pointing/traces", work.collect_pointing, settings, check.student, ("pointing",), stops
            )
        if "teacher" in wanted:
            stops = (
                "recipe.keep",
                *(f"recipe.teacher.{key}" for key in ("traces", "max_tokens", "max_dollars", "price")),
            )
            settings = self._settings(*_PROMPT, "policy", "recipe.teacher", "recipe.keep") | tools
            yield Step("teacher/traces", work.collect_teacher, settings, check.teacher, (), stops)
        counts = (f"recipe.{name}.traces" for name in recipe.sft.shares)
        yield Step(
            "sft",
            work.train_sft,
            self._settings(
                "recipe.seed", "recipe.system_prompt", "recipe.model", "recipe.sft", "recipe.keep", *counts
            ),
            check.sft,
            tuple(f"{name}/traces" for name in recipe.sft.shares),
            adjustable=("recipe.sft.trainer.",),
            trains=True,
        )
        yield Step(
            "rl",
            work.train_rl,
            self._settings(*_PROMPT, "recipe.rl") | tools,
            check.rl,
            () if recipe.rl.model else ("sft",),
            adjustable=("recipe.rl.trainer.",),
            trains=True,
        )
        for name in dict.fromkeys(recipe.evaluate):
            trained = name in ("pointing", "sft", "rl")
            who = (
                ["policy"]
                if name == "teacher"
                else ["recipe.student", *([] if trained else ["recipe.model"])]
            )
            settings = self._settings(*_PROMPT, "data", *who) | ({} if name == "no_tools" else tools)
            yield Step(
                f"eval/{name}",
                work.evaluate,
                settings,
                functools.partial(check.evaluation, name),
                (name,) * trained,
            )

    def _settings(self, *keys: str) -> dict[str, Any]:
        return {
            key: value
            for key, value in self._deciding.items()
            if f"{key}.".startswith(tuple(f"{k}." for k in keys))
        }

    @functools.cached_property
    def _deciding(self) -> dict[str, Any]:
        return deciding_settings(self._config, self)

    def _pointing_tools(self) -> Node:
        """A tool may go by another name than its key, and then there is no telling which is meant."""
        tools: Node = self._config["tools"]
        names = {function.partition(".")[0] for function in self._recipe.pointing.functions}
        return (
            {key: tools[key] for key in tools if key in names} if names and names <= tools.keys() else tools
        )

    def _gpus(self, stages: Sequence[str]) -> int:
        recipe = self._recipe
        student, teacher = _served_gpus(recipe.student), _served_gpus(self._config["policy"])
        wanted = {"pointing": max(recipe.pointing.gpus, student), "teacher": teacher}
        wanted |= {"sft": recipe.sft.gpus, "rl": recipe.rl.gpus}
        wanted["eval"] = max(
            (teacher if name == "teacher" else student for name in recipe.evaluate), default=0
        )
        return max((wanted[stage] for stage in stages), default=0)


def _served_gpus(policy: Node | None) -> int:
    if not policy or not str(policy.get("_target_")).endswith(ServedProvider.__name__):
        return 0
    return int(policy.get("gpus", 1))
