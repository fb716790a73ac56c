"""A fake model, for testing agents, tools and pipelines without a key or weights."""

from __future__ import annotations

import asyncio
import inspect
import pkgutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from toolshed.agent import hermes
from toolshed.agent.messages import Message, ToolCall
from toolshed.agent.providers.base import Provider, check_settings
from toolshed.agent.providers.identity import Identity, code_identity
from toolshed.errors import ConfigError
from toolshed.sdk.spec import Schema

Call = ToolCall | Mapping[str, Any]
Reply = str | Message | Call | Sequence[str | Call]
Script = Callable[[Sequence[Message]], Reply | Awaitable[Reply]]


class ScriptedProvider(Provider):
    """Plays the model from a script.

    A reply is text (which may hold `<tool_call>` blocks), a `ToolCall`, a `{"name", "arguments"}` dict,
    a list of those, or a whole `Message`.

    Args:
        replies: A list, whose n-th entry is the n-th turn of every conversation. Or a function, sync or
            async, from the messages so far to a reply, or its import path as `module:function`.
        delay: Seconds that each turn takes.
        model: The name that records show.
    """

    name = "scripted"

    def __init__(
        self, replies: Sequence[Reply] | Script | str = (), delay: float = 0.0, model: str = "scripted"
    ) -> None:
        check_settings(delay=delay)
        self.replies: Sequence[Reply] | Script = _load(replies) if isinstance(replies, str) else replies
        self.delay = delay
        self.model = model

    def check(self) -> None:
        if not self.replies:
            raise ConfigError(
                "The script is empty. Set `replies` to a list of replies or to module:function."
            )

    def identity(self) -> Identity:
        return super().identity() | (code_identity(self.replies) if callable(self.replies) else {})

    async def generate(
        self, messages: Sequence[Message], tools: Sequence[Schema], options: Mapping[str, Any]
    ) -> Message:
        await asyncio.sleep(self.delay)
        if callable(self.replies):
            reply = self.replies(list(messages))
            return _turn(await reply if inspect.isawaitable(reply) else reply)
        turn = sum(message.role == "assistant" for message in messages)
        if turn >= len(self.replies):
            raise ConfigError(
                f"The script has {len(self.replies)} replies, but turn {turn + 1} was asked for."
            )
        return _turn(self.replies[turn])


def _load(path: str) -> Script:
    try:
        script: Script = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"`replies` must be a list or module:function; {path!r} is not: {error}") from error
    return script


def _turn(reply: Reply) -> Message:
    if isinstance(reply, Message):
        return reply
    items = reply if isinstance(reply, Sequence) and not isinstance(reply, str) else [reply]
    calls = []
    for item in items:
        if isinstance(item, ToolCall):
            calls.append(item)
        elif isinstance(item, Mapping):
            calls.append(hermes.read_call(item.get("name"), item.get("arguments")))
        elif not isinstance(item, str):
            raise ConfigError(f"A scripted reply is text, a call or a list of those, not {item!r}.")
    return Message("assistant", "\n".join(item for item in items if isinstance(item, str)), tool_calls=calls)
