"""Run a policy on a benchmark's questions, with or without tools."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pydantic
from omegaconf import DictConfig
from PIL import Image

from toolshed._util.operational import Operational
from toolshed._util.settings import parse_settings
from toolshed.agent import Checkpoint, Limits, Message, PromptSpec, Provider, Rollout, provider_from_config
from toolshed.datasets import Dataset, Picture, Question
from toolshed.errors import ConfigError, require, unknown
from toolshed.grading import Grader, episode_context, record_input
from toolshed.model_server import ServedProvider
from toolshed.records import Blobs, Record, RunFolder
from toolshed.records.ids import choose_ids
from toolshed.results.summary import add_results
from toolshed.run_settings import RunnerSettings
from toolshed.sdk.spec import Schema, schema_hash
from toolshed.sdk.wording import PromptWording, wording_path
from toolshed.values.trusted import hash_bytes

from ..runner import Attempt, Pipeline
from ..wording.command import prompt_wording
from .display import print_results
from .replay import Recordings, Replay
from .report import write_eval_report
from .run_scores import check_scoring

if TYPE_CHECKING:
    from toolshed import Episode, ToolkitClient

log = logging.getLogger(__name__)

_OTHER_TOOLS = (
    "Use the tools of its training, narrow these with pipeline.functions=[...], or go on with "
    "pipeline.check_schemas=false."
)


class EvalSettings(RunnerSettings, strict=False, extra="forbid", coerce_numbers_to_str=True):
    """The keys under `pipeline`, which conf/pipeline/eval.yaml explains."""

    name: str | None = None
    repeats: int = pydantic.Field(1, ge=1, strict=True)
    seed: int = pydantic.Field(0, ge=0, strict=True)
    system_prompt: str | None = None
    interface: Literal["calls", "code"] | None = None
    functions: list[str] | None = None
    check_schemas: Operational[bool] = True
    checkpoint_prompt: bool | None = None
    stop: list[str] | None = None
    hide_tool_images: bool | None = None
    replay: str | None = None
    limits: dict[str, Any] | None = None


@dataclass(frozen=True)
class Sample:
    id: str
    question: Question
    repeat: int


class Eval(Pipeline[Sample]):
    settings_types: ClassVar = {"pipeline": EvalSettings}
    operational = ("policy.gpus", "policy.python")

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self._options = parse_settings(EvalSettings, self.config["pipeline"], "pipeline")
        self._limits = Limits.parse(self._options.limits or {})
        self._data = Dataset(**self.config.get("data") or {})
        self._schemas: list[Schema] = []

    @functools.cached_property
    def _provider(self) -> Provider:
        if (provider := provider_from_config(self.config.get("policy"))) is None:
            raise ConfigError(
                "Choose what answers the questions: policy=served policy.model=CHECKPOINT, policy=openai, "
                "policy=local and so on, or policy=guess for the floor."
            )
        return provider

    @functools.cached_property
    def _checkpoint(self) -> Checkpoint | None:
        return Checkpoint.read(self._provider.checkpoint)

    @functools.cached_property
    def _wording(self) -> PromptWording:
        return prompt_wording(self.config.get("wording"))

    @functools.cached_property
    def _prompt(self) -> PromptSpec:
        """The checkpoint's spec, or else the default one, with the settings that the user has changed."""
        given = self._options
        trained = None if given.checkpoint_prompt is False else self._checkpoint
        # The config holds every limit, so one that has its default counts as not given.
        changed = {key: value for key, value in vars(self._limits).items() if value != getattr(Limits, key)}
        prompt = (trained or PromptSpec().changed(tools_prompt=self._wording.tools_prompt)).changed(
            interface=given.interface,
            stop=given.stop,
            hide_tool_images=given.hide_tool_images or None,
            limits=changed,
        )
        # A checkpoint's system text speaks of its tools, so a run without tools does not use it.
        if given.system_prompt is not None or not self._schemas:
            own = {"system_prompt": given.system_prompt, "explain_variables": False}
            prompt = prompt.model_copy(update=own)
        taken = {key: value for key, value in vars(prompt.limits).items() if value != vars(self._limits)[key]}
        taken |= {"hide_tool_images": True} if prompt.hide_tool_images and not given.hide_tool_images else {}
        if taken:
            log.warning("Using %s from toolshed.json. pipeline.checkpoint_prompt=false ignores it.", taken)
        return prompt.for_provider(self._provider)

    @functools.cached_property
    def _grader(self) -> Grader:
        return Grader(self._data.settings)

    @functools.cached_property
    def _recordings(self) -> Recordings | None:
        return None if self._options.replay is None else Recordings(RunFolder(self._options.replay))

    def provider(self) -> Provider:
        return self._provider

    def identities(self) -> dict[str, str | None]:
        found = self._grader.judge_identity()
        if self.config.get("wording") and self._wording:
            found["model.wording"] = hash_bytes(wording_path(self.config["wording"]).read_bytes())[:12]
        if self._checkpoint is not None:
            found["model.prompt"] = hash_bytes(self._checkpoint.changed().model_dump_json().encode())[:12]
        return found

    def check(self) -> None:
        super().check()
        require("shapely", "eval")
        self._provider.check()
        print(self._data.describe())  # this checks the rows
        self.count()  # and this data.ids
        check_scoring(self.folder, self._grader)
        _ = self._checkpoint, self._wording  # fetched here, for nodes that are offline
        if self._recordings is not None:
            self._recordings.check(self._data.fingerprints.values(), self.folder)

    def extra_gpus(self) -> int:
        return self._provider.gpus_needed(on_slurm=(self.config.get("cluster") or {}).get("kind") == "slurm")

    def use_gpus(self, cards: list[str]) -> None:
        self._provider.use_gpus(cards)

    def run(self, toolkit: ToolkitClient | None) -> dict[str, Any]:
        if toolkit is not None:
            self._schemas = offered_schemas(toolkit, self._options.functions)
        elif self._recordings is not None:
            self._schemas = self._recordings.schemas
        if self._schemas and self._checkpoint and self._options.check_schemas:
            self._checkpoint.check_tools(self._provider.model, self._schemas, toolkit, _OTHER_TOOLS)
        self._prompt.check_tools_suffice(self._schemas)
        return super().run(toolkit)

    def describe(self) -> dict[str, Any]:
        trained = self._checkpoint if self._schemas else None
        return {
            "expected_samples": self.count(),
            "columns": self._data.columns(),
            "model": self._provider.model,
            "schemas": self._schemas,
            "schema_hash": schema_hash(self._schemas),
            "trained_schema_hash": trained.schema_hash if trained else None,
            "prompt": self._prompt.model_dump(mode="json"),
        }

    def count(self) -> int:
        return len(self._data) * self._options.repeats if self._chosen is None else len(self._chosen)

    @functools.cached_property
    def _chosen(self) -> set[str] | None:
        """The samples that `data.ids` names. The data set chooses the questions, and this their repeats."""
        if (names := self._data.settings.ids) is None:
            return None
        ids = (self._id(key, n) for key in self._data.fingerprints for n in range(self._options.repeats))
        return set(choose_ids(names, ids, f"data.ids, with pipeline.repeats={self._options.repeats}"))

    def _id(self, question_id: str, repeat: int) -> str:
        return f"{question_id}@{repeat}" if self._options.repeats > 1 else question_id

    def samples(self) -> Iterator[Sample]:
        for question in self._data:
            for repeat in range(self._options.repeats):
                sample = Sample(self._id(question.id, repeat), question, repeat)
                if self._chosen is None or sample.id in self._chosen:
                    yield sample

    def is_stale(self, record: Record) -> bool:
        asked: dict[str, str] = record["input"]
        return self._data.fingerprints.get(asked["question_id"]) != asked["fingerprint"]

    @contextlib.asynccontextmanager
    async def session(self, toolkit: ToolkitClient | None) -> AsyncIterator[None]:
        with contextlib.closing(self._provider) as provider, contextlib.closing(self._grader):
            if isinstance(provider, ServedProvider):
                provider.server.log = self.folder.path / "server.log"
                await asyncio.to_thread(provider.start)
            yield

    def on_message(self, message: Message) -> None:
        """Override to see each of the model's turns, and each reply to a call, as it comes."""

    async def prepare_episode(self, sample: Sample, episode: Episode) -> None:
        """Override to add to an episode before the model's first turn."""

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
        attempt.record["input"] |= record_input(
            question.task,
            question.text,
            question.truth,
            options=question.options,
            extra=question.extra,
            task_word=question.task_word,
            images=images,
            max_image_pixels=self._prompt.limits.max_image_pixels,
        )
        episode: Episode | Replay
        context = episode_context(question.extra)
        episode = live = attempt.episode(images=images, allowed=self._options.functions, context=context)
        await self.prepare_episode(sample, live)
        if self._recordings is not None:
            replayed = fingerprint, sample.repeat, images, live if attempt.toolkit is not None else None
            episode = await asyncio.to_thread(self._recordings.episode, *replayed)
        system = question.system or self._wording.system_prompt or ""
        asked = [Message("system", system), Message("user", question.text, images)]
        messages = self._prompt.with_system(self._schemas, asked)
        rollout = Rollout(episode, messages, self._prompt, on_message=self.on_message)
        seed = int(hash_bytes(f"{self._options.seed} {sample.id!a}".encode()), 16) % 2**31
        trajectory = await rollout.run(self._provider, seed=seed)
        attempt.record.update(trajectory.to_record(episode.images))
        if sessions := await episode.aclose_sessions():
            attempt.record["sessions"] = sessions
        await self._grader.grade(attempt.record, also_published=True)

    def summarize(self, run: RunFolder, summary: dict[str, Any]) -> None:
        add_results(run, summary)
        write_eval_report(run, summary)

    def conclude(self, run: RunFolder, summary: dict[str, Any]) -> None:
        print_results(run, summary)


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
    if data := picture.jpeg():
        blobs.put(image, jpeg=data)
    return image
