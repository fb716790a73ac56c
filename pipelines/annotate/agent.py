"""Annotation by a model that uses the tools, follows the user's instruction and fills in their schema."""

from __future__ import annotations

import asyncio
import contextlib
import json
from typing import TYPE_CHECKING, Any

import pydantic
from omegaconf import DictConfig

import toolshed
from toolshed._util.documents import unfenced
from toolshed._util.settings import parse_settings
from toolshed.agent import Limits, Message, PromptSpec, Rollout, provider_from_config
from toolshed.agent.data_schema import DataSchema
from toolshed.agent.save_data import save_data_tool
from toolshed.errors import BadCall, ConfigError, unknown
from toolshed.prompts import annotation

if TYPE_CHECKING:
    from PIL.Image import Image

    from toolshed import ToolkitClient

    from ..runner import Attempt


class AgentSettings(pydantic.BaseModel, frozen=True, extra="allow"):
    """The keys under `pipeline.agent`. Those that are not named here are fields of `Limits`."""

    instruction: str | None = None
    data_schema: Any = pydantic.Field(None, alias="schema")
    system_prompt: str | None = None
    hide_tool_images: bool | None = None

    @pydantic.model_validator(mode="after")
    def _check_keys(self) -> AgentSettings:
        valid = ["instruction", "schema", "system_prompt", "hide_tool_images", *vars(Limits())]
        for key in (self.model_extra or {}).keys() - valid:
            raise ValueError(unknown("key", key, valid))
        return self

    @pydantic.field_validator("instruction", "system_prompt", mode="before")
    @classmethod
    def _is_text(cls, given: Any) -> Any:
        if not isinstance(given, str | None):
            raise ValueError("it must be text. Put it in quotes: KEY=\"'...'\"")
        return given


class AgentAnnotator:
    """One agent for each image, all sharing one provider and the toolkit's pools.

    Attributes:
        schema: The JSON Schema of an annotation.
    """

    def __init__(self, cfg: DictConfig) -> None:
        settings = parse_settings(AgentSettings, cfg.pipeline.get("agent") or None, "pipeline.agent")
        self._prompt = PromptSpec(
            system_prompt=settings.system_prompt or annotation.ANNOTATION_SYSTEM_PROMPT,
            explain_variables=True,
            stop=(),  # the data may hold any text
            hide_tool_images=bool(settings.hide_tool_images),
            limits=Limits.parse({"run_last_calls": True} | (settings.model_extra or {})),
        )
        given = settings.data_schema
        self._schema = DataSchema(annotation.DEFAULT_SCHEMA if given is None else given)
        self.schema = self._schema.schema
        default = annotation.DEFAULT_INSTRUCTION if given is None else "Annotate the image."
        self._request = annotation.ANNOTATION_REQUEST.format(
            instruction=settings.instruction or default,
            turns=self._prompt.limits.max_turns,
            schema=json.dumps(self.schema, ensure_ascii=False),
        )

        provider = provider_from_config(cfg.policy)
        if provider is None:
            raise ConfigError("Annotation by agents needs a model, such as policy=openai.")
        self.provider = provider

    def check(self) -> None:
        """Raise if the provider cannot work, as when its key is missing."""
        self.provider.check()

    def describe(self, toolkit: ToolkitClient | None) -> dict[str, Any]:
        """What the model is shown besides its messages, for `run.json` and so for `toolshed export-sft`."""
        with toolshed.Episode(toolkit, local_tools=[save_data_tool(self._schema)]) as episode:
            prompt = self._prompt.for_provider(self.provider)
            return {"schemas": episode.schemas(), "prompt": prompt.model_dump(mode="json")}

    async def annotate(self, image: Image, attempt: Attempt) -> None:
        """Fill in the record. `output["data"]` is None if the model never handed in valid data."""
        saver = save_data_tool(self._schema)
        episode = attempt.episode(images=[image], local_tools=[saver])
        shared = [
            s for s in episode.schemas() if not s["function"]["name"].startswith(f"{saver.get_name()}.")
        ]
        messages = self._prompt.with_system(shared, [Message("user", self._request, [image])])
        rollout = Rollout(episode, messages, self._prompt, until=lambda: saver.saved)
        try:
            trajectory = await rollout.run(self.provider)
        finally:  # the record of a fault shows how far it got
            attempt.record.update(rollout.trajectory.to_record(episode.images))
        if trajectory.stop_reason == "answered":  # small models write the data where they should call
            with contextlib.suppress(BadCall, ValueError, RecursionError):
                saver.save_data(json.loads(unfenced(trajectory.response)))
        attempt.record["output"] = {"data": saver.data, "response": trajectory.response}

    async def aclose(self) -> None:
        await asyncio.to_thread(self.provider.close)
