"""What every model back end offers."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from toolshed.agent import hermes
from toolshed.agent.messages import Message
from toolshed.errors import ConfigError, ToolFault, ToolshedError
from toolshed.sdk.names import underscored
from toolshed.sdk.spec import Schema

MAX_NAME = 64


class ProviderFault(ToolFault):
    """The model's server stayed out of reach, overloaded or broken. Like any fault, it is never scored."""


class RequestRejected(ToolshedError, ValueError):
    """The model's server refused this request, and would refuse it again."""


class ContextFull(RequestRejected):
    """The conversation no longer fits the model's context."""


def check_numbers(**settings: object) -> None:
    """Refuse a provider's setting that is given but is no number, or is out of range."""
    for name, value in settings.items():
        whole, least = name.startswith("max_"), int(name == "max_tokens")
        is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
        if value is not None and not (is_number and value >= least):  # type: ignore[operator]
            raise ConfigError(f"{name} must be a {'whole ' * whole}number from {least}, not {value!r}.")


class Provider(ABC):
    """A model that takes turns in a conversation. One provider serves many episodes at once.

    A subclass implements `generate`.
    """

    #: The key of `create_tool_agent(provider=)` and `policy=`.
    name = ""
    model = ""
    #: Whether the model sees `tool.method`, or the `tool__method` that chat APIs need.
    keep_dots_in_tool_names = True

    @abstractmethod
    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        """The assistant's next turn. `tools` are OpenAI function schemas, named as the model sees them."""

    def check(self) -> None:  # noqa: B027 - most providers have nothing to check
        """Raise now what would fail the first turn, such as a missing key. Sends and loads nothing."""

    def close(self) -> None:  # noqa: B027
        """Free connections or weights. A later turn gets them again."""

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[Schema] = (), **options: Any
    ) -> Message:
        """The next turn, timed, with the calls left in its text read, and each call named and numbered."""
        names = {self.wire_name(tool["function"]["name"]): tool["function"]["name"] for tool in tools}
        offered = [
            {**tool, "function": {**tool["function"], "name": name}}
            for tool, name in zip(tools, names, strict=True)
        ]
        names |= {name: name for name in names.values()}
        names |= {underscored(name): name for name in names.values()}

        started_at = time.time()
        turn = await self.generate(messages, offered, options)
        turn = dataclasses.replace(turn, started_at=started_at, ended_at=time.time())
        if tools and not turn.tool_calls and (parsed := hermes.parse(turn.text, names)).tool_calls:
            turn.text, turn.tool_calls, turn.native = parsed.text, parsed.tool_calls, parsed.native

        taken = {call.id for message in messages for call in message.tool_calls}
        calls = []
        for call in turn.tool_calls:
            call_id, number = call.id, len(taken)
            while not call_id or call_id in taken:  # some servers send no id, or one id every time
                call_id = f"call_{(number := number + 1)}"
            if call.id and call_id != call.id:
                turn.native = None
            taken.add(call_id)
            calls.append(dataclasses.replace(call, id=call_id, name=names.get(call.name, call.name)))
        turn.tool_calls = calls
        return turn

    def wire_name(self, name: str) -> str:
        """A function's name as this provider's API takes it."""
        if self.keep_dots_in_tool_names:
            return name or "unnamed"
        portable = re.sub(r"[^A-Za-z0-9_-]", "_", underscored(name)) or "unnamed"
        if len(portable) <= MAX_NAME and (portable == underscored(name) or not name):
            return portable
        return f"{portable[: MAX_NAME - 9]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r})"
