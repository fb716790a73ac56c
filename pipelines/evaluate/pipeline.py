"""Run a policy on a benchmark's questions, with or without tools."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig
from PIL import Image

from toolshed.agent import Limits, Message, Provider, provider_from_config, run_episode
from toolshed.agent.providers.local import LocalProvider
from toolshed.datasets import Dataset, Picture, Question
from toolshed.errors import ConfigError, require, unknown
from toolshed.model_server import ServedProvider
from toolshed.prompts import SYSTEM_PROMPT
from toolshed.prompts.spatial_reasoning import system_prompt_for
from toolshed.records import Blobs, Record, RunFolder
from toolshed.sdk.spec import Schema, schema_hash
from toolshed.values.trusted import hash_bytes

from ..runner import Attempt, Pipeline
from .checkpoint import Training
from .display import print_results
from .marking import mark
from .replay import Recordings
from .report import write_eval_report
from .results import add_results

if TYPE_CHECKING:
    from toolshed import ToolkitClient

_KEYS = (
    "repeats",
    "seed",
    "system_prompt",
    "functions",
    "check_schemas",
    "hide_tool_images",
    "replay",
    "limits",
    "concurrency",
    "retries",
    "repeat_side_effects",
)
_NO_TOOLS = "You have no tools this time. Answer from the image alone."


@dataclass(frozen=True)
class Sample:
    id: str
    question: Question
    repeat: int


class Eval(Pipeline[Sample]):
    operational = ("policy.gpus", "policy.python", "pipeline.check_schemas")

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self._options: dict[str, Any] = self.config["pipeline"]
        for key in self._options.keys() - {"_target_", "name", *_KEYS}:
            raise ConfigError(unknown("key of pipeline", key, _KEYS))
        self._repeats = self._whole_number("repeats", default=1, least=1)
        self._seed = self._whole_number("seed", default=0, least=0)
        self._limits = Limits.parse(self._options.get("limits") or {})
        self._data = Dataset(**self.config.get("data") or {})
        self._schemas: list[dict[str, Any]] = []
        self._functions = self._options.get("functions")
        if self._functions is not None and not isinstance(self._functions, list):
            raise ConfigError("pipeline.functions must be a list, such as [roborefer.detect_one].")

    @functools.cached_property
    def _provider(self) -> Provider:
        if (provider := provider_from_config(self.config.get("policy"))) is None:
            raise ConfigError(
                "Choose what answers the questions: policy=served policy.model=CHECKPOINT, policy=openai, "
                "policy=local and so on, or policy=guess for the floor."
            )
        return provider

    @property
    def _training(self) -> Training | None:
        return self._checkpoints_training if self._schemas else None

    @functools.cached_property
    def _checkpoints_training(self) -> Training | None:
        """What a checkpoint says of its training. An API's model is no checkpoint."""
        loads_weights = isinstance(self._provider, ServedProvider | LocalProvider)
        return Training.of(self._provider.model) if loads_weights else None

    @functools.cached_property
    def _recordings(self) -> Recordings | None:
        source = self._options.get("replay")
        return None if source is None else Recordings(RunFolder(str(source)))

    def check(self) -> None:
        super().check()
        require("shapely", "eval")
        self._provider.check()
        self._data.check()
        if self.config.get("tools"):
            _ = self._checkpoints_training  # fetched here, for nodes that are offline
        if self._recordings is not None:
            self._recordings.check(self._data.fingerprints.values(), self.folder)

    def extra_gpus(self) -> int:
        return self._provider.gpus if isinstance(self._provider, ServedProvider) else 0

    def use_gpus(self, cards: list[str]) -> None:
        if isinstance(self._provider, ServedProvider):
            self._provider.server.cards = cards

    def run(self, toolkit: ToolkitClient | None) -> dict[str, Any]:
        if toolkit is not None:
            self._schemas = offered_schemas(toolkit, self._functions)
        elif self._recordings is not None:
            self._schemas = self._recordings.schemas
        if self._schemas and self._training and self._options.get("check_schemas", True):
            self._training.check(self._provider.model, self._schemas)
        return super().run(toolkit)

    def describe(self) -> dict[str, Any]:
        return {
            "expected_samples": self.count(),
            "model": self._provider.model,
            "schemas": self._schemas,
            "schema_hash": schema_hash(self._schemas),
            "trained_schema_hash": self._training and self._training.schema_hash,
        }

    def count(self) -> int:
        return len(self._data) * self._repeats

    def samples(self) -> Iterator[Sample]:
        for question in self._data:
            for repeat in range(self._repeats):
                yield Sample(
                    f"{question.id}@{repeat}" if self._repeats > 1 else question.id, question, repeat
                )

    def is_stale(self, record: Record) -> bool:
        asked: dict[str, str] = record["input"]
        return self._data.fingerprints.get(asked["question_id"]) != asked["fingerprint"]

    @contextlib.asynccontextmanager
    async def session(self, toolkit: ToolkitClient | None) -> AsyncIterator[None]:
        with contextlib.closing(self._provider) as provider:
            if isinstance(provider, ServedProvider):
                provider.server.log = self.folder.path / "server.log"
                await asyncio.to_thread(provider.start)
            yield

    def answerer(self) -> Provider:
        return self._provider

    async def process(self, sample: Sample, attempt: Attempt) -> None:
        question = sample.question
        fingerprint = self._data.fingerprints[question.id]
        attempt.record["input"] = {
            "question_id": question.id,
            "repeat": sample.repeat,
            "benchmark": question.benchmark,
            "type": question.type,
            "task": question.task,
            "question": question.text,
            "ground_truth": question.truth,
            "fingerprint": fingerprint,
        }
        images = await asyncio.to_thread(lambda: [_load(one, attempt.blobs) for one in question.pictures])
        episode: Any = attempt.episode(images=images, allowed=self._functions)
        if self._recordings is not None:
            live = episode if attempt.toolkit is not None else None
            episode = await asyncio.to_thread(
                self._recordings.episode, fingerprint, sample.repeat, images, live
            )
        system = self._system_prompt(question)
        prompt = [*([Message("system", system)] if system else []), Message("user", question.text, images)]
        trajectory = await run_episode(
            self.answerer(),
            episode,
            prompt,
            self._limits,
            options={"seed": int(hash_bytes(f"{self._seed} {sample.id!a}".encode()), 16) % 2**31},
            hide_tool_images=bool(self._options.get("hide_tool_images")),
        )
        attempt.record.update(trajectory.to_record(episode.images))
        mark(attempt.record)

    def summarize(self, run: RunFolder, summary: dict[str, Any]) -> None:
        add_results(run, summary)
        write_eval_report(run, summary)

    def conclude(self, run: RunFolder, summary: dict[str, Any]) -> None:
        print_results(run, summary)

    def _system_prompt(self, question: Question) -> str:
        if (own := self._options.get("system_prompt")) is not None:
            return str(own)
        prompt = self._training.system_prompt if self._training else (question.system or SYSTEM_PROMPT)
        if not self._schemas:  # or the baseline would lose its answers to calls that nothing runs
            return f"{prompt}\n\n{_NO_TOOLS}" if "tool" in prompt.lower() else prompt
        return system_prompt_for(self._schemas, prompt)


def offered_schemas(toolkit: ToolkitClient, functions: Collection[str] | None) -> list[Schema]:
    """What a model is shown of the toolkit: these functions, or all."""
    with toolkit.episode() as episode:
        schemas = {schema["function"]["name"]: schema for schema in episode.schemas()}
    for name in functions or ():
        if name not in schemas:
            raise ConfigError(unknown("function", name, schemas))
    return [schema for name, schema in schemas.items() if functions is None or name in functions]


def _load(picture: Picture, blobs: Blobs) -> Image.Image:
    """A JPEG is kept as it came: as a PNG it would take ten times the room."""
    image = picture.load()
    data = picture.source.read_bytes() if isinstance(picture.source, Path) else picture.source
    if data.startswith(b"\xff\xd8"):
        blobs.put(image, jpeg=data)
    return image
