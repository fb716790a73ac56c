"""What can be refused before a step runs: its trainer's keys, its policy, and every row of its data."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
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
    "trainer_nodes",
    "toolkit",
    "functions",
    "limits",
    "scoring",
)
_TO_BUILDERS = ("out", "toolkit")


#: Each check by the key that it is about. One that fails does not keep another from running.
Named = dict[str, Callable[[], object]]


class Checks:
    def __init__(self, config: dict[str, Any], recipe: Recipe) -> None:
        self._config, self._recipe = config, recipe
        self._read: list[Node | None] = []

    def pointing(self) -> Named:
        pointing = self._recipe.pointing
        return (
            {"recipe.pointing.functions": self._functions}
            | self._questions("recipe.pointing.data", pointing.data)
            | self._training("pointing", pointing, "recipe.model", self._recipe.model)
        )

    def teacher(self) -> Named:
        own: Named = {"policy": lambda: self._teacher().check(), "recipe.teacher": self._spending_limit}
        return own | self._questions("recipe.teacher.data", self._recipe.teacher.data)

    def sft(self) -> Named:
        sft = self._recipe.sft
        given: Named = {} if sft.shares else {"recipe.sft.data": partial(given_examples, sft.data)}
        return given | self._training("sft", sft, "recipe.model", self._recipe.model)

    def rl(self) -> Named:
        rl = self._recipe.rl
        return self._questions("recipe.rl.data", rl.data) | self._training(
            "rl", rl, "recipe.rl.model", rl.model
        )

    def evaluation(self, name: str) -> Named:
        who: Named = {"policy": lambda: self._teacher().check()} if name == "teacher" else self.student()
        if name in ("base", "no_tools"):
            who["recipe.model"] = partial(_model, self._recipe.model)
        return who | self._questions("data", self._config["data"])

    def student(self) -> Named:
        return {"recipe.student": self._student}

    def _functions(self) -> None:
        if not self._recipe.pointing.functions:
            raise ConfigError("recipe.pointing.functions is empty. Name stage 1's, as [tool.method].")

    def _student(self) -> None:
        if (provider := provider_from_config(self._recipe.student | {"model": "student"})) is None:
            raise ConfigError("recipe.student is not set. Give it the keys of policy=local or policy=served.")
        try:
            provider.check()
        except ConfigError as error:
            raise ConfigError(re.sub(r"\bpolicy\.(?=\w)", "recipe.student.", str(error))) from None

    def _teacher(self) -> Provider:
        if (provider := provider_from_config(self._config["policy"])) is None:
            raise ConfigError("Choose the teacher: policy=anthropic, policy=openai and so on.")
        return provider

    def _spending_limit(self) -> None:
        teacher = self._recipe.teacher
        if isinstance(self._teacher(), ApiProvider) and not (teacher.max_tokens or teacher.max_dollars):
            raise ConfigError(
                "Limit what the teacher may spend: recipe.teacher.max_tokens=N, or "
                "recipe.teacher.max_dollars=N with recipe.teacher.price."
            )

    def _training(self, name: str, stage: Trained, model_key: str, model: str | Node | None) -> Named:
        where = f"recipe.{name}.trainer"
        checks: Named = {model_key: partial(_model, model)} if model else {}
        return checks | {where: lambda: Target(stage.trainer, where).check(_TO_TRAINERS, gpus=stage.gpus)}

    def _questions(self, where: str, node: Node | None) -> Named:
        return {where: partial(self._data, node, where)}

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


def _model(model: str | Node) -> None:
    if isinstance(model, dict):
        Target(model, "recipe.model").check(_TO_BUILDERS)
    elif not hub_ids(model):
        model_folder(model)
