"""The recipe as a list of steps: what each depends on, what it needs to run, and the summary."""

from __future__ import annotations

import functools
import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from omegaconf import DictConfig, OmegaConf

from toolshed._util.files import write_json
from toolshed._util.host.needs import Needs
from toolshed._util.settings import parse_settings
from toolshed.agent import Limits
from toolshed.errors import ConfigError, unknown
from toolshed.run_settings import deciding_settings, tool_settings
from toolshed.tracing import TracingSettings

from .checks import Checks, Named
from .needs import gpus_of, needs_of, verify_teacher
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
        for check in self.checks().values():
            check()

    def checks(self) -> Named:
        """The parts of `check`, which the launcher runs apart so as to list every problem."""
        checks: Named = {
            "tracing": lambda: TracingSettings.parse(self._config.get("tracing")),
            "recipe.limits": lambda: Limits.parse(self._recipe.limits),
            "stages": self._check_stages,
        }
        for step in self._likely_left():
            checks |= step.checks
        return checks

    def needs(self) -> Needs:
        """What the steps that are left will use."""
        keys = {key for step in self._likely_left() for key in step.checks}
        return needs_of(keys, self._config, self._recipe, self._stages.trainer_nodes)

    def stages_left(self) -> list[str]:
        return list(dict.fromkeys(step.stage for step in self._left()))

    def settings_for(self, stages: Sequence[str]) -> dict[str, Any]:
        """The settings that run just these stages, with only the tools and nodes that they use."""
        tools, cluster = self._config["tools"], self._config["cluster"]
        using = self._using_tools(stages)
        builds_model = isinstance(self._recipe.model, dict) and {"pointing", "sft"} & set(stages)
        if not builds_model:  # the function that builds a base model may call any tool
            tools = self._pointing_tools() if using == {"pointing"} else tools if using else {}
        if cluster["kind"] == "slurm" and not tools:
            # The stage gets the share of a node's processors and memory that goes with its cards.
            share = min(1, max(1, self._gpus(stages)) / (cluster["gpus_per_node"] or 1))
            sized = {
                key: cluster[key] and math.ceil(cluster[key] * share) for key in ("cpus_per_node", "mem_gb")
            }
            cluster = cluster | {"nodes": 1, "trainer_nodes": 0, "gpus_per_node": None} | sized
        elif cluster["kind"] == "slurm" and not self._gpus(stages):
            cluster = cluster | {
                "nodes": max(1, cluster["nodes"] - cluster["trainer_nodes"]),
                "trainer_nodes": 0,
            }
        elif cluster["kind"] == "slurm" and cluster["trainer_nodes"]:
            used = max(map(self._stages.trainer_nodes, stages), default=1)
            cluster = cluster | {
                "nodes": cluster["nodes"] - cluster["trainer_nodes"] + used,
                "trainer_nodes": used,
            }
        return {"stages": list(stages), "tools": tools, "cluster": cluster}

    def describe_plan(self) -> str:
        training = [step.name for step in self._likely_left() if step.name in ("pointing", "rl")]
        commands = {name: self._stages.describe_grpo(name) for name in training}
        return "\n".join(f"The trainer of {name} runs:\n{text}" for name, text in commands.items() if text)

    def extra_gpus(self) -> int:
        return self._gpus(self._chosen)

    def use_gpus(self, cards: list[str]) -> None:
        self._stages.cards = cards

    def run(self, toolkit: ToolkitClient | None) -> dict[str, Any]:
        self._stages.toolkit = toolkit
        incomplete = []
        steps = self._left()
        if any("policy" in step.checks for step in steps[1:]):  # a retired model must not show only then
            verify_teacher(self._config["policy"])
        for step in steps:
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

    def _check_stages(self) -> None:
        if not self._config["tools"] and self._using_tools(self._chosen):
            raise ConfigError("The recipe needs tools. Choose them with tools=NAME.")
        if (self._out / "run.json").exists():
            raise ConfigError(f"{self._out} is another command's run folder. Give another out=DIR.")
        self._left()

    def _likely_left(self) -> list[Step]:
        """Every chosen step if the folders do not fit the settings, or an earlier job has yet to run."""
        try:
            return self._left()
        except ConfigError:
            return [step for step in self._steps() if step.stage in self._chosen]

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
                check.pointing(),
                adjustable=("recipe.pointing.trainer.",),
                trains=True,
            )
            stops: tuple[str, ...] = ("recipe.keep", "recipe.pointing.traces")
            settings = self._settings(*asked, *stops, "recipe.student", "recipe.pointing.temperature")
            yield Step(
                "pointing/traces", work.collect_pointing, settings, check.student(), ("pointing",), stops
            )
        if "teacher" in wanted:
            stops = (
                "recipe.keep",
                *(f"recipe.teacher.{key}" for key in ("traces", "max_tokens", "max_dollars", "price")),
            )
            settings = self._settings(*_PROMPT, "policy", "recipe.teacher", "recipe.keep") | tools
            yield Step("teacher/traces", work.collect_teacher, settings, check.teacher(), (), stops)
        counts = (f"recipe.{name}.traces" for name in recipe.sft.shares)
        yield Step(
            "sft",
            work.train_sft,
            self._settings(
                "recipe.seed", "recipe.system_prompt", "recipe.model", "recipe.sft", "recipe.keep", *counts
            ),
            check.sft(),
            tuple(f"{name}/traces" for name in recipe.sft.shares),
            adjustable=("recipe.sft.trainer.",),
            trains=True,
        )
        yield Step(
            "rl",
            work.train_rl,
            self._settings(*_PROMPT, "recipe.rl") | tools,
            check.rl(),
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
                check.evaluation(name),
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

    def _using_tools(self, stages: Sequence[str]) -> set[str]:
        """SFT takes the tools' schemas from the teacher's traces, if it has those."""
        return set(stages) - ({"sft"} if "teacher" in self._recipe.sft.shares else set())

    def _pointing_tools(self) -> Node:
        """A tool may go by another name than its key, and then there is no telling which is meant."""
        tools: Node = self._config["tools"]
        names = {function.partition(".")[0] for function in self._recipe.pointing.functions}
        return (
            {key: tools[key] for key in tools if key in names} if names and names <= tools.keys() else tools
        )

    def _gpus(self, stages: Sequence[str]) -> int:
        recipe = self._recipe
        on_slurm = self._config["cluster"]["kind"] == "slurm"
        student = gpus_of(recipe.student | {"model": "student"}, on_slurm)
        teacher = gpus_of(self._config["policy"], on_slurm)
        wanted = {"pointing": max(recipe.pointing.gpus, student), "teacher": teacher}
        wanted |= {"sft": recipe.sft.gpus, "rl": recipe.rl.gpus}
        wanted["eval"] = max(
            (teacher if name == "teacher" else student for name in recipe.evaluate), default=0
        )
        return max((wanted[stage] for stage in stages), default=0)
