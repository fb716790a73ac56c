"""What can be refused before a step runs: its trainer's keys, its policy, and every row of its data."""

from __future__ import annotations

from typing import Any

from toolshed.agent import Provider, provider_from_config
from toolshed.agent.providers.api import ApiProvider
from toolshed.datasets import Dataset
from toolshed.errors import ConfigError
from toolshed.tools._vision.models import hub_ids, model_folder

from .mixture import given_examples
from .recipe import Node, Recipe, Trained
from .targets import Target

_TO_TRAINERS = (
    "model",
    "data",
    "out",
    "seed",
    "tracing",
    "gpus",
    "toolkit",
    "functions",
    "limits",
    "scoring",
)
_TO_BUILDERS = ("out", "toolkit")


class Checks:
    def __init__(self, config: dict[str, Any], recipe: Recipe) -> None:
        self._config, self._recipe = config, recipe
        self._read: list[Node | None] = []

    def pointing(self) -> None:
        pointing = self._recipe.pointing
        if not pointing.functions:
            raise ConfigError("recipe.pointing.functions is empty. Name stage 1's, as [tool.method].")
        self._data(pointing.data, "recipe.pointing.data")
        self._training("pointing", pointing, self._recipe.model)

    def teacher(self) -> None:
        teacher = self._recipe.teacher
        if isinstance(self._teacher(), ApiProvider) and not (teacher.max_tokens or teacher.max_dollars):
            raise ConfigError(
                "Limit what the teacher may spend: recipe.teacher.max_tokens=N, or "
                "recipe.teacher.max_dollars=N with recipe.teacher.price."
            )
        self._data(teacher.data, "recipe.teacher.data")

    def sft(self) -> None:
        if not self._recipe.sft.shares:
            given_examples(self._recipe.sft.data)
        self._training("sft", self._recipe.sft, self._recipe.model)

    def rl(self) -> None:
        self._data(self._recipe.rl.data, "recipe.rl.data")
        self._training("rl", self._recipe.rl, self._recipe.rl.model)

    def evaluation(self, name: str) -> None:
        if name == "teacher":
            self._teacher()
        else:
            self.student()
        self._data(self._config["data"], "data")

    def student(self) -> None:
        if (provider := provider_from_config(self._recipe.student | {"model": "student"})) is None:
            raise ConfigError("recipe.student is not set. Give it the keys of policy=local or policy=served.")
        provider.check()

    def _teacher(self) -> Provider:
        if (provider := provider_from_config(self._config["policy"])) is None:
            raise ConfigError("Choose the teacher: policy=anthropic, policy=openai and so on.")
        provider.check()
        return provider

    def _training(self, name: str, stage: Trained, model: str | Node | None) -> None:
        if isinstance(model, dict):
            Target(model, "recipe.model").check(_TO_BUILDERS)
        elif model and not hub_ids(model):
            model_folder(model)
        Target(stage.trainer, f"recipe.{name}.trainer").check(_TO_TRAINERS)

    def _data(self, node: Node | None, where: str) -> None:
        if node and "_target_" in node:
            Target(node, where).check(_TO_BUILDERS)
        elif not node or not any(node.get(key) for key in ("path", "repository", "benchmarks", "scenes")):
            raise ConfigError(f"Name the questions: {where}.path=FILE or {where}.repository=OWNER/NAME.")
        elif node not in self._read:
            try:
                Dataset(**node).check()
            except ConfigError as error:
                raise ConfigError(f"In {where}: {error}") from None
            self._read.append(node)
