"""What every model back end offers."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import pydantic

from toolshed._util.files import plain
from toolshed._util.fingerprints import weights_fingerprint
from toolshed._util.redaction import redact
from toolshed._util.settings import parse_settings
from toolshed.agent.messages import IMAGE_MARK, Message
from toolshed.agent.pictures import ImageFormat
from toolshed.agent.providers.identity import Identity, code_identity
from toolshed.agent.providers.reading import read_turn
from toolshed.errors import ConfigError, ToolFault, ToolshedError
from toolshed.sdk.names import underscored
from toolshed.sdk.spec import Schema

MAX_NAME = 64

CallStyle = Literal["native", "hermes"]
TextKind = Literal["text", "reasoning"]
#: Gets each new piece of a turn while the model writes it.
OnText = Callable[[str, TextKind], object]


class ProviderFault(ToolFault):
    """The model's server stayed out of reach, overloaded or broken. Like any fault, it is never scored."""


class RequestRejected(ToolshedError, ValueError):
    """The model's server refused this request, and would refuse it again."""


class ContextFull(RequestRejected):
    """The conversation no longer fits the model's context."""


class QuotaSpent(ConfigError):
    """The account has no credit or quota left. Every later request would fail too, so a run stops."""


class ProviderSettings(pydantic.BaseModel, strict=True, allow_inf_nan=False):
    """The types and ranges of the settings that the built-in providers take."""

    max_tokens: pydantic.PositiveInt | None = None
    temperature: pydantic.NonNegativeFloat | None = None
    max_retries: pydantic.NonNegativeInt | None = None
    image_format: ImageFormat | None = None
    tool_calls: CallStyle | None = None
    batch_size: pydantic.PositiveInt = 1
    gpus: pydantic.NonNegativeInt = 0
    delay: pydantic.NonNegativeFloat | None = None


def check_settings(**settings: object) -> None:
    parse_settings(ProviderSettings, settings, "")


class Provider(ABC):
    """A model that takes turns in a conversation. One provider serves many episodes at once.

    A subclass implements `generate`.
    """

    #: The key of `create_tool_agent(provider=)` and `policy=`.
    name = ""
    model = ""
    #: Whether the model sees `tool.method`, or the `tool__method` that chat APIs need.
    keep_dots_in_tool_names = True
    #: `hermes` if it writes the tools into the prompt; `native` if it hands them to an API.
    tool_calls: CallStyle = "native"
    #: The user's own text around the tools' schemas, which wins over the option of that name.
    tools_prompt: str | None = None
    #: The stop strings of a caller that gives none.
    default_stop: Sequence[str] = ()
    #: Whether `generate` takes the option `on_text`, and calls it on the caller's event loop.
    streams = False
    #: The first request as it was sent, with `<image>` for each image and without secrets.
    first_request: dict[str, Any] | None = None

    @abstractmethod
    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        """The assistant's next turn. `tools` are OpenAI function schemas, named as the model sees them."""

    def check(self) -> None:  # noqa: B027 - most providers have nothing to check
        """Raise now what would fail the first turn, such as a missing key. Sends and loads nothing."""

    def verify(self) -> None:  # noqa: B027
        """Raise now what only a server can tell, such as a retired model or a wrong key."""

    def gpus_needed(self, on_slurm: bool) -> int:
        """How many whole cards the launcher must keep for this model. `use_gpus` then gets them."""
        return 0

    def use_gpus(self, cards: list[str]) -> None:  # noqa: B027
        """Take the cards that were asked for, as `CUDA_VISIBLE_DEVICES` names them."""

    def close(self) -> None:  # noqa: B027
        """Free connections or weights. A later turn gets them again."""

    @functools.cached_property  # not `property`, so that a subclass may assign to this name
    def checkpoint(self) -> str | None:
        """The folder or hub id of the model's weights, if they are within reach of this machine."""
        return None

    def identity(self) -> Identity:
        """What sets this model apart from others, so that a run never resumes with another one.

        By default that is its name, the weights in a folder of that name, and the provider's own code.
        """
        found: Identity = {"name": self.model}
        if self.model and (weights := weights_fingerprint(self.model)):
            found["weights"] = weights
        return found | code_identity(type(self))

    def note_request(self, request: Mapping[str, Any]) -> None:
        """Keep a request as `first_request`, unless there is one already."""
        if self.first_request is None:
            self.first_request = redact(plain(_without_image_data(request), image=lambda _: IMAGE_MARK))

    async def complete(
        self, messages: Sequence[Message], tools: Sequence[Schema] = (), **options: Any
    ) -> Message:
        """The next turn, timed, with the calls left in its text read, and each call named and numbered.

        Three options never reach a server. `stop` lists strings after which the text is cut; a server
        would also stop at one inside thinking. `tools_prompt` is the text around the tools' schemas, for a
        provider that writes them into the prompt and was given no such text itself.
        `on_text(piece, kind)` gets the turn's `text` and `reasoning` as they are written, before calls are
        read or a stop string cuts them. A provider that cannot stream gives each as one piece.
        """
        if (on_text := options.pop("on_text", None)) is not None and self.streams:
            options["on_text"] = on_text
        stop, tools_prompt = options.pop("stop", None), options.pop("tools_prompt", None)
        if tools_prompt and self.tool_calls == "hermes":
            options["tools_prompt"] = tools_prompt
        aliases = {self.wire_name(tool["function"]["name"]): tool["function"]["name"] for tool in tools}
        offered = [
            {**tool, "function": {**tool["function"], "name": name}}
            for tool, name in zip(tools, aliases, strict=True)
        ]
        started_at = time.time()
        turn = await self.generate(messages, offered, options)
        options.pop("on_text", None)
        if on_text is not None and not self.streams:
            hand_on_whole(turn, on_text)
        if self.first_request is None:  # `generate` has not said how it put these into a request
            given = [{"role": message.role, "content": message.parts()} for message in messages]
            self.note_request({"messages": given, "tools": offered, **options})
        turn = dataclasses.replace(turn, started_at=started_at, ended_at=time.time())
        return read_turn(turn, messages, tools, self.default_stop if stop is None else stop, aliases)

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


def hand_on_whole(turn: Message, on_text: OnText) -> None:
    """Give a listener a turn that was not streamed."""
    if turn.reasoning:
        on_text(turn.reasoning, "reasoning")
    if turn.text:
        on_text(turn.text, "text")


def _without_image_data(value: Any) -> Any:
    if isinstance(value, Mapping):
        if value.get("type") == "base64":
            return {**value, "data": IMAGE_MARK}
        return {key: _without_image_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_image_data(item) for item in value]
    return IMAGE_MARK if isinstance(value, str) and value.startswith("data:image/") else value
