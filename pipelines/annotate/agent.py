"""Annotation by a model that uses the tools, follows the user's instruction and fills in their schema."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import json
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from toolshed._util.documents import unfenced
from toolshed.agent import Limits, Message, provider_from_config
from toolshed.agent.data_schema import DataSchema
from toolshed.agent.rollout import Rollout
from toolshed.agent.save_data import save_data_tool
from toolshed.errors import BadCall, ConfigError, unknown
from toolshed.prompts import annotation
from toolshed.prompts.variables import variable_prompt_for

if TYPE_CHECKING:
    from PIL.Image import Image

    from ..runner import Attempt

_OWN_KEYS = ("instruction", "schema", "system_prompt", "hide_tool_images")


class AgentAnnotator:
    """One agent for each image, all sharing one provider and the toolkit's pools.

    Attributes:
        schema: The JSON Schema of an annotation.
    """

    def __init__(self, cfg: DictConfig) -> None:
        node = cfg.pipeline.get("agent")
        settings: Any = OmegaConf.to_container(node, resolve=True) if node else {}
        valid = [*_OWN_KEYS, *(field.name for field in dataclasses.fields(Limits))]
        for key in settings.keys() - valid:
            raise ConfigError(unknown("key in pipeline.agent", key, valid))
        limits = {key: value for key, value in settings.items() if key not in _OWN_KEYS}
        self._limits = Limits.parse({"run_last_calls": True} | limits)
        self._hide_tool_images = bool(settings.get("hide_tool_images"))

        given = settings.get("schema")
        self._schema = DataSchema(annotation.DEFAULT_SCHEMA if given is None else given)
        self.schema = self._schema.schema
        self._system = _text(settings, "system_prompt") or annotation.ANNOTATION_SYSTEM_PROMPT
        default = annotation.DEFAULT_INSTRUCTION if given is None else "Annotate the image."
        self._request = annotation.ANNOTATION_REQUEST.format(
            instruction=_text(settings, "instruction") or default,
            turns=self._limits.max_turns,
            schema=json.dumps(self.schema, ensure_ascii=False),
        )

        provider = provider_from_config(cfg.policy)
        if provider is None:
            raise ConfigError("Annotation by agents needs a model, such as policy=openai.")
        self._provider = provider

    def check(self) -> None:
        """Raise if the provider cannot work, as when its key is missing."""
        self._provider.check()

    async def annotate(self, image: Image, attempt: Attempt) -> None:
        """Fill in the record. `output["data"]` is None if the model never handed in valid data."""
        saver = save_data_tool(self._schema)
        episode = attempt.episode(images=[image], local_tools=[saver])
        shared = [
            s for s in episode.schemas() if not s["function"]["name"].startswith(f"{saver.get_name()}.")
        ]
        system = "\n\n".join(filter(None, [self._system, variable_prompt_for(shared)]))
        rollout = Rollout(
            self._provider,
            episode,
            [Message("system", system), Message("user", self._request, [image])],
            self._limits,
            hide_tool_images=self._hide_tool_images,
            until=lambda: saver.saved,
        )
        try:
            trajectory = await rollout.run()
        finally:  # the record of a fault shows how far it got
            attempt.record.update(rollout.trajectory.to_record(episode.images))
        if trajectory.stop_reason == "answered":  # small models write the data where they should call
            with contextlib.suppress(BadCall, ValueError, RecursionError):
                saver.save_data(json.loads(unfenced(trajectory.response)))
        attempt.record["output"] = {"data": saver.data, "response": trajectory.response}

    async def aclose(self) -> None:
        await asyncio.to_thread(self._provider.close)


def _text(settings: dict[str, Any], key: str) -> str | None:
    value = settings.get(key)
    if not isinstance(value, str | None):
        raise ConfigError(f"pipeline.agent.{key} must be text. Put it in quotes: {key}=\"'...'\".")
    return value
