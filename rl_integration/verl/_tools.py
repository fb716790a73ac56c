"""The classes that `tools.yaml` names. verl's own `tool_agent` loop calls them; `toolshed_agent` need not."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import uuid
import weakref
from types import SimpleNamespace
from typing import Any

from PIL.Image import Image
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import OpenAIFunctionToolSchema, ToolResponse

import toolshed
from toolshed.agent import Limits
from toolshed.agent.pictures import fit
from toolshed.errors import ToolFault
from toolshed.grading import episode_context
from toolshed.tools_yaml import CODE_FUNCTION, Place, target_of

from .._problem import read_prompt
from .._tools import SingleCalls, Tools, connect
from ._internals import current_extra_info, note_rows, selected_tools

_REWARD = 0.1
#: For each toolkit, the tools that verl has made in this process: each one's name, and its function.
_made: dict[Place, dict[str, str]] = {}

note_rows()


class ToolshedMethodTool(BaseTool):  # type: ignore[misc]
    """One function of a toolkit. All tools that get the same `agent_data` share one episode.

    Making one connects to the toolkit, once for the process, so a wrong address stops verl as it starts.
    """

    def __init__(self, config: dict[str, Any], tool_schema: Any) -> None:
        # verl's constructor does the same, and prints the schema in every worker.
        self.config, self.tool_schema, self.name = config, tool_schema, tool_schema.function.name
        self.place, self.target = Place.of(config), self._target()
        self._instances: dict[str, SimpleNamespace] = {}
        _tools(self.place, ((self.name, self.target),))
        _made.setdefault(self.place, {})[self.name] = self.target

    async def create(self, instance_id: str | None = None, **kwargs: Any) -> tuple[str, Any]:
        instance_id = instance_id or uuid.uuid4().hex
        self._instances[instance_id] = SimpleNamespace(calls=0, fault="")
        return instance_id, ToolResponse()

    async def execute(
        self, instance_id: str, parameters: dict[str, Any], agent_data: Any = None, **kwargs: Any
    ) -> tuple[Any, float, dict[str, Any]]:
        """The reply, 0.1 for a call that worked, and its metrics.

        Without `agent_data`, the episode lasts from `create` to `release`.
        """
        instance = self._instances.setdefault(instance_id, SimpleNamespace(calls=0, fault=""))
        owner = instance if agent_data is None else agent_data
        episodes = vars(owner).setdefault("_toolshed", {})
        if self.place not in episodes:
            episodes[self.place] = asyncio.ensure_future(self._begin(owner))
        try:
            calls: SingleCalls = await asyncio.shield(episodes[self.place])
            reply = await calls.call(self.name, parameters)
        except Exception as error:  # a model's mistakes come back as replies, so this is none
            instance.fault = str(error) or type(error).__name__
            raise
        if reply.is_error:
            return (
                ToolResponse(text=f"Error: {reply.text.removeprefix('Error: ')}"),
                0.0,
                {"error": reply.text},
            )
        instance.calls += 1
        variables = [{"name": name, "value": f"${name}"} for name in reply.variables]
        metrics = {"toolshed_calls": instance.calls, "function_name": self.target, "variables": variables}
        shown = [await asyncio.to_thread(fit, image, Limits.max_image_pixels) for image in reply.images]
        images = {"image": shown} if shown else {}
        return ToolResponse(text=reply.text, **images), _REWARD, metrics

    async def calc_reward(self, instance_id: str, **kwargs: Any) -> float:
        instance = self._instances.get(instance_id)
        return min(_REWARD * instance.calls, 1.0) if instance else 0.0

    async def release(self, instance_id: str, **kwargs: Any) -> None:
        """Raises a call's fault. verl shows the model what `execute` raises, but ends a rollout for this."""
        instance = self._instances.pop(instance_id, None)
        for begun in getattr(instance, "_toolshed", {}).values():
            (await begun).episode.close()
        if instance and instance.fault:
            raise ToolFault(instance.fault)

    def _target(self) -> str:
        return target_of(self.config, self.name)

    async def _begin(self, owner: Any) -> SingleCalls:
        ours = [tool for tool in selected_tools(owner) if isinstance(tool, ToolshedMethodTool)]
        selected = {tool.name: tool.target for tool in ours if tool.place == self.place}
        targets = tuple((selected or _made[self.place]).items())
        tools = await asyncio.to_thread(_tools, self.place, targets, not selected)
        images = await asyncio.to_thread(_images, owner)
        episode = tools.open(images, context=episode_context(current_extra_info()))
        with contextlib.suppress(TypeError):  # verl has no hook for a trajectory's end
            weakref.finalize(owner, episode.close)
        return SingleCalls(episode)


class ToolshedCodeTool(ToolshedMethodTool):
    """`execute_python(code)`, in the sandbox, with the trajectory's variables and images."""

    def _target(self) -> str:
        return CODE_FUNCTION


@functools.cache
def _tools(place: Place, targets: tuple[tuple[str, str], ...], and_the_rest: bool = False) -> Tools:
    """The given functions, and perhaps the toolkit's others."""
    toolkit = connect(place)
    named = (Tools(toolkit).targets if and_the_rest else {}) | dict(targets)
    return Tools(toolkit, [], named)


def _images(owner: Any) -> list[Image]:
    """The prompt's images at full size, and any that other tools have added since."""
    shown = list(getattr(owner, "image_data", None) or ())
    parts = [
        part
        for message in getattr(owner, "messages", None) or ()
        if not isinstance(message.get("content"), str | None)
        for part in message["content"]
        if part["type"] == "image"
    ]
    whole = len(parts) == len(shown) and all(len(part) > 1 for part in parts)
    return read_prompt("", parts if whole else shown)[0].images


def get_toolshed_tool_wrappers(
    router_name: str = "toolshed_router", namespace: str = "toolshed"
) -> list[ToolshedMethodTool]:
    """A verl tool for each function of a running toolkit, as the original Toolshed made them."""
    schemas = toolshed.get_toolkit(router_name, namespace).export_openai_schemas(use_image_by_index=True)
    return [ToolshedMethodTool(each["config"], OpenAIFunctionToolSchema(**each)) for each in schemas]
