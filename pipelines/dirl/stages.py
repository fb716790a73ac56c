"""What each step of the recipe does, given its folder."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import OmegaConf
from submitit.core.utils import environment_variables

from toolshed._util.files import read_json, write_json
from toolshed.agent import Checkpoint, Limits, PromptSpec
from toolshed.datasets import Dataset
from toolshed.datasets.rl_table import write_rl_table
from toolshed.datasets.sharegpt import TRAIN_FILE, Example
from toolshed.errors import ConfigError, InputError, StartError, ToolFault
from toolshed.records import RunFolder
from toolshed.scoring import ScoringSettings
from toolshed.sdk.spec import Schema
from toolshed.tools_yaml import escape_interpolations

from ..evaluate.pipeline import Eval, offered_schemas
from . import mixture
from .recipe import Node, Recipe, Trained
from .steps import Ledger, Result, locked
from .targets import Target
from .traces import Traces

if TYPE_CHECKING:
    from toolshed import ToolkitClient

#: A run of traces counts as finished with this share of failed questions, such as those that an API refuses.
TOLERATED_FAILURES = 0.05
_SCORING_KEYS = set(ScoringSettings.model_fields)


class Stages:
    def __init__(self, config: dict[str, Any], recipe: Recipe, out: Path) -> None:
        self.toolkit: ToolkitClient | None = None
        self.cards: list[str] = []
        self._config, self._recipe, self._out = config, recipe, out
        self._ledger = Ledger(out)

    def train_pointing(self, folder: Path) -> Result:
        pointing = self._recipe.pointing
        return self._grpo(folder, self._base_model(), pointing, pointing.data, pointing.functions)

    def collect_pointing(self, folder: Path) -> Result:
        pointing = self._recipe.pointing
        policy = self._student("pointing")
        if pointing.temperature:
            policy["temperature"] = pointing.temperature
        cfg = self._eval_config(folder, policy, self._data(pointing.data, "pointing"), pointing.functions)
        return self._collect(Traces(cfg, self._recipe.keep, pointing.traces))

    def collect_teacher(self, folder: Path) -> Result:
        teacher = self._recipe.teacher
        cfg = self._eval_config(folder, self._config["policy"], self._data(teacher.data, "teacher"), None)
        return self._collect(Traces(cfg, self._recipe.keep, teacher.traces, teacher))

    def train_sft(self, folder: Path) -> Result:
        recipe, dataset, model = self._recipe, folder / "dataset", self._base_model()
        from_teacher = "teacher" in recipe.sft.shares
        schemas = self._traces("teacher").info()["schemas"] if from_teacher else self._schemas(None)
        with locked(folder):
            if not (self._ledger.has_work("sft") and (dataset / "counts.json").exists()):
                examples, counts = self._sft_examples(schemas)
                mixture.export(examples, self._system_prompt(schemas), schemas, recipe.seed, dataset)
                mixture.write_llama_factory(dataset, model, recipe.seed, recipe.sft.llama_factory)
                write_json(dataset / "counts.json", counts)
            trained = self._train(folder, recipe.sft, schemas, model=model, data=dataset / TRAIN_FILE)
        return trained | read_json(dataset / "counts.json")

    def train_rl(self, folder: Path) -> Result:
        rl = self._recipe.rl
        model = rl.model or self._checkpoint("sft")
        if not rl.model and (trained := Checkpoint.read(model)):
            advice = f"Go back to its tools, or delete {self._out / 'sft'}."
            trained.check_tools(model, self._schemas(None), self.toolkit, advice)
        return self._grpo(folder, model, rl, rl.data, None)

    def evaluate(self, folder: Path) -> Result:
        name = folder.name
        policy = self._config["policy"] if name == "teacher" else self._student(name)
        functions = self._recipe.pointing.functions if name == "pointing" else None
        data = self._data(self._config["data"], "held-out")
        pipeline = Eval(self._eval_config(folder, policy, data, functions, with_tools=name != "no_tools"))
        summary = self._run(pipeline, None if name == "no_tools" else self.toolkit)
        rewards = [each["scores"]["reward"] for each in pipeline.folder.records() if each["status"] == "ok"]
        result = {key: summary["headline"].get(key) for key in ("n", "score", "low", "high")}
        result["reward"] = round(sum(rewards) / len(rewards), 6) if rewards else None
        return result if summary["complete"] else result | {"incomplete": True}

    def trainer_nodes(self, name: str) -> int:
        """How many nodes a stage trains on: all of the job's for trainers, if its trainer can use several."""
        reserved, stage = self._config["cluster"].get("trainer_nodes", 0), getattr(self._recipe, name, None)
        if reserved < 2 or name not in ("pointing", "rl") or not stage or not stage.gpus:
            return 1
        return reserved if Target(stage.trainer, f"recipe.{name}.trainer").declares("trainer_nodes") else 1

    def describe_grpo(self, name: str) -> str:
        """What the trainer of `pointing` or `rl` would run. Capitals stand for a model not yet made."""
        recipe, folder = self._recipe, self._out / name
        if name == "rl":
            model = recipe.rl.model or (
                self._checkpoint("sft") if self._ledger.result("sft") else "MODEL_OF_SFT"
            )
        else:
            model = self._base_model() if isinstance(recipe.model, str) else "BASE_MODEL"
        stage: Trained = getattr(recipe, name)
        return Target(stage.trainer, f"recipe.{name}.trainer").describe(
            model=model,
            data=folder / "data/train.parquet",
            limits=dataclasses.asdict(Limits.parse(recipe.limits)),
            **self._for_any_trainer(folder, stage),
        )

    def _for_any_trainer(self, folder: Path, stage: Trained) -> Node:
        given = {"out": folder / "train", "seed": self._recipe.seed, "tracing": self._tracing(folder)}
        nodes = self.trainer_nodes(folder.name)
        return given | {"gpus": stage.gpus} | ({"trainer_nodes": nodes} if nodes > 1 else {})

    def _grpo(
        self, folder: Path, model: str, stage: Trained, data: Node, functions: list[str] | None
    ) -> Result:
        schemas, table = self._schemas(functions), folder / "data/train.parquet"
        with locked(folder):
            if not (self._ledger.has_work(folder.name) and table.exists()):
                write_rl_table(Dataset(**self._data(data, folder.name)), table, self._system_prompt(schemas))
            return self._train(
                folder,
                stage,
                schemas,
                model=model,
                data=table,
                toolkit=self.toolkit,
                functions=[schema["function"]["name"] for schema in schemas],
                limits=dataclasses.asdict(Limits.parse(self._recipe.limits)),
                scoring={} if "_target_" in data else {k: v for k, v in data.items() if k in _SCORING_KEYS},
            )

    def _train(self, folder: Path, stage: Trained, schemas: list[Schema], **standard: Any) -> Result:
        where, out = f"recipe.{folder.name}.trainer", folder / "train"
        out.mkdir(exist_ok=True)
        standard |= self._for_any_trainer(folder, stage)
        with self._on_cards(stage.gpus):
            returned = Target(stage.trainer, where)(**standard)
        if not isinstance(returned, str | Path) or not Path(returned).is_dir():
            raise StartError(f"{where} returned {returned!r}, which is not a checkpoint's folder.")
        # Toolshed's RL trainers leave the spec that they really used, with any settings of their own.
        prompt = Checkpoint.read(out / "rollouts") or PromptSpec(limits=Limits.parse(self._recipe.limits))
        system = None if prompt.system_prompt is not None else self._system_prompt(schemas)
        trained = Checkpoint.trained_with(prompt.changed(system_prompt=system), schemas, self.toolkit)
        trained.save(Path(returned))
        return {"checkpoint": os.path.relpath(returned, self._out), "schema_hash": trained.schema_hash}

    def _collect(self, traces: Traces) -> Result:
        samples = self._run(traces, self.toolkit)["samples"]
        if (failed := samples["total"] - samples["ok"]) > TOLERATED_FAILURES * samples["total"]:
            raise ToolFault(
                f"{failed} of {samples['total']} questions failed; {traces.folder.path / 'report.html'} says "
                "why. Mend that and run the same command again."
            )
        spent = traces.spending
        result: Result = {
            "asked": samples["total"],
            "good": traces.good,
            "failed": failed,
            "tokens": spent.tokens,
        }
        if spent.dollars is not None:
            result["dollars"] = round(spent.dollars, 2)
        return result | ({"stopped": "at the spending limit"} if spent.exhausted else {})

    def _run(self, pipeline: Eval, toolkit: ToolkitClient | None) -> dict[str, Any]:
        pipeline.check()
        pipeline.use_gpus(self.cards[: pipeline.extra_gpus()])
        with self._on_cards(len(self.cards)):
            return pipeline.run(toolkit)

    def _sft_examples(self, schemas: list[Schema]) -> tuple[list[Example], dict[str, int]]:
        recipe = self._recipe
        if not recipe.sft.shares:
            given = mixture.given_examples(recipe.sft.data)
            if not (usable := mixture.callable_with(given, schemas)):
                raise InputError("Every example of recipe.sft.data calls a function that these tools lack.")
            return usable, {"examples": len(usable), "with_other_tools": len(given) - len(usable)}
        sources = {
            name: mixture.Source(self._traces(name), share, getattr(recipe, name).traces)
            for name, share in recipe.sft.shares.items()
        }
        chosen = mixture.choose(sources, recipe.keep, recipe.sft.balance, recipe.seed)
        examples = [
            e for name, ids in chosen.items() for e in mixture.examples_of(sources[name].run, ids, name)
        ]
        return examples, {"examples": len(examples)} | {name: len(ids) for name, ids in chosen.items()}

    def _eval_config(
        self, folder: Path, policy: Node, data: Node, functions: list[str] | None, with_tools: bool = True
    ) -> Any:
        recipe = self._recipe
        pipeline = {
            "_target_": "toolshed.pipelines.evaluate.Eval",
            "seed": recipe.seed,
            "system_prompt": self._system_prompt(self._schemas(functions))
            if with_tools
            else recipe.system_prompt,
            "functions": functions,
            "limits": recipe.limits,
            "concurrency": recipe.concurrency,
        }
        config: Node = {
            "pipeline": pipeline,
            "policy": policy,
            "data": data,
            "tracing": self._tracing(folder),
        }
        config["accept_changes"] = self._config.get("accept_changes")
        return OmegaConf.create(escape_interpolations(config | {"out": str(folder)}))

    def _schemas(self, functions: list[str] | None) -> list[Schema]:
        if self.toolkit is None:
            raise ConfigError("The recipe needs tools. Choose them with tools=NAME.")
        return offered_schemas(self.toolkit, functions)

    def _system_prompt(self, schemas: list[Schema]) -> str:
        return PromptSpec().system_text(schemas, self._recipe.system_prompt)

    def _student(self, name: str) -> Node:
        model = self._base_model() if name in ("base", "no_tools") else self._checkpoint(name)
        return self._recipe.student | {"model": model}

    def _checkpoint(self, stage: str) -> str:
        path = self._out / (self._ledger.result(stage) or {})["checkpoint"]
        if not path.is_dir():
            raise ConfigError(f"The checkpoint {path} is gone. Delete {self._out / stage} to train it again.")
        return str(path)

    def _traces(self, stage: str) -> RunFolder:
        return RunFolder(self._out / stage / "traces")

    def _base_model(self) -> str:
        model = self._recipe.model
        return os.path.expanduser(model) if isinstance(model, str) else str(self._built(model, "model"))

    def _data(self, node: Node, name: str) -> Node:
        return {"path": str(self._built(node, name))} if "_target_" in node else node

    def _built(self, node: Node, name: str) -> Path:
        return Target(node, name).build(self._out / "inputs", name, toolkit=self.toolkit)

    def _tracing(self, folder: Path) -> Node:
        tracing = dict(self._config.get("tracing") or {})
        run = tracing.get("name") or self._out.name
        step = "-".join(folder.relative_to(self._out).parts)
        return tracing | {"name": f"{run}-{step}", "group": tracing.get("group") or run}

    @contextlib.contextmanager
    def _on_cards(self, count: int) -> Iterator[None]:
        """Show a step the pipeline's own cards, and free their memory for the next."""
        shown = {"CUDA_VISIBLE_DEVICES": ",".join(self.cards[:count])} if self.cards else {}
        with environment_variables(**shown):
            yield
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()
