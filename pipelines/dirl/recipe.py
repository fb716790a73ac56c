"""The keys under `recipe`. conf/dirl.yaml has their defaults, and docs/dirl.md their meaning."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from toolshed.errors import unknown
from toolshed.scoring import TASKS

Node = dict[str, Any]
#: The keys of `Dataset`, or a builder. Text alone is a path.
Data = Annotated[
    Node, pydantic.BeforeValidator(lambda node: {"path": node} if isinstance(node, str) else node)
]


class _Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Trained(_Settings):
    trainer: Node
    gpus: NonNegativeInt


class Pointing(Trained):
    functions: list[str]
    data: Data
    traces: PositiveInt | None
    temperature: NonNegativeFloat


class Price(_Settings):
    input: NonNegativeFloat | None
    output: NonNegativeFloat | None


class Teacher(_Settings):
    data: Data
    traces: PositiveInt | None
    max_tokens: PositiveInt | None
    max_dollars: PositiveFloat | None
    price: Price

    @pydantic.model_validator(mode="after")
    def _priced(self) -> Self:
        if self.max_dollars and None in (self.price.input, self.price.output):
            raise ValueError("max_dollars needs price.input and price.output, in dollars a million tokens")
        return self


class SftData(_Settings):
    path: str | None = None
    repository: str | None = None
    revision: str | None = None


class Sft(Trained):
    ratio: tuple[NonNegativeInt, NonNegativeInt]
    balance: bool
    data: SftData
    llama_factory: Node

    @pydantic.model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not any(self.ratio):
            raise ValueError("ratio leaves out both kinds of traces")
        return self

    @property
    def shares(self) -> dict[str, int]:
        """Each stage whose traces are used, with its share."""
        named = zip(("pointing", "teacher"), self.ratio, strict=True)
        return {} if self.data.path or self.data.repository else {name: n for name, n in named if n}


class Rl(Trained):
    model: str | None
    data: Data


class Recipe(_Settings):
    name: str
    seed: NonNegativeInt
    model: str | Node
    system_prompt: str | None
    limits: Node
    student: Node
    concurrency: PositiveInt
    keep: dict[str, float]
    pointing: Pointing
    teacher: Teacher
    sft: Sft
    rl: Rl
    evaluate: list[Literal["base", "no_tools", "teacher", "pointing", "sft", "rl"]]

    @pydantic.field_validator("keep")
    @classmethod
    def _known(cls, keep: dict[str, float]) -> dict[str, float]:
        for key in keep.keys() - (valid := ["reward", "calls", *TASKS]):
            raise ValueError(unknown("key", key, valid))
        return {"reward": 0.5, "calls": 0} | keep
