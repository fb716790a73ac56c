"""One open conversation. An answer runs by itself, so a reload or a broken tunnel loses nothing."""

from __future__ import annotations

import asyncio
import itertools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from toolshed.agent.messages import Message, valid_text
from toolshed.agent.prompt import CONVERSATION, PromptSpec
from toolshed.agent.providers import Provider, ProviderFault
from toolshed.agent.rollout import Rollout, answered_part
from toolshed.errors import ConfigError, ToolshedError
from toolshed.prompts import COORDINATE_CONVENTIONS_PROMPT
from toolshed.runtime.episode.episode import Episode
from toolshed.web.chat.folder import ChatFolder, Conversation
from toolshed.web.responses import explain

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient

log = logging.getLogger(__name__)

_SYSTEM_PROMPT = f"""\
You help with questions about images and the scenes in them. Where a tool can measure something, measure it \
instead of estimating it, and check what the tool returns against the image. Answer briefly.

{COORDINATE_CONVENTIONS_PROMPT}"""
#: For a model that has no `toolshed.json`.
CHAT_PROMPT = CONVERSATION.changed(system_prompt=_SYSTEM_PROMPT, limits={"max_turns": 12})

_ENDINGS = {
    "max_turns": "The model has used its turns for this message.",
    "max_tokens": "The reply was cut off at the model's limit of tokens.",
    "max_total_tokens": "The model has used its tokens for this message.",
    "max_total_pixels": "The conversation holds more images than the model may see. Start a new one.",
    "context_full": "The conversation no longer fits the model's context. Start a new one.",
    "refusal": "The model refused to go on.",
}


class Chat:
    """Use it on the server's loop only.

    Attributes:
        provider: The model that is answering, or None between answers.
        ending: Why the model last stopped, if it had not answered: its `text`, and whether it `is_error`.
        changed: Set, and replaced, whenever there is something new to show.
    """

    def __init__(self, folder: ChatFolder, conversation: Conversation, toolkit: ToolkitClient | None) -> None:
        self.folder, self.saved_at = folder, folder.changed_at()
        self.episode = Episode(toolkit, conversation.images)
        for name, history in conversation.variables.items():
            for value in history:
                self.episode.store(name, value)
        self.conversation = conversation
        self.provider: Provider | None = None
        self.ending: dict[str, Any] | None = None
        self.changed = asyncio.Event()
        self._answering: asyncio.Task[None] | None = None
        self._rollout: asyncio.Task[Any] | None = None
        self._is_stopped = False

    def ask(self, provider: Provider, text: str, images: Sequence[Image], prompt: PromptSpec) -> None:
        """Add a message and start the answer. With neither text nor images, carry on from the last one."""
        said = self.conversation
        if self.provider is not None:
            raise ConfigError("The model is still answering. Wait for it, or stop it.")
        if text.strip() or images:
            for image in images:
                self.episode.add_image(image)
                self.episode.store("input_image", image)
            said.messages.append(Message("user", text, list(images)))
            said.title = said.title or valid_text(" ".join(text.split())[:80])
        elif not self.awaits_answer():
            raise ConfigError("There is nothing to answer. Write a message first.")
        said.tools = self.episode.schemas()
        said.system = prompt.system_text(said.tools)
        self.provider, self.ending, self._is_stopped = provider, None, False
        self._answering = asyncio.create_task(self._answer(provider, prompt))
        self._announce()

    async def stop(self) -> None:
        """Stop the model, and return once the conversation is saved."""
        self._is_stopped = True
        if self._rollout is not None:
            self._rollout.cancel()
        if self._answering is not None:
            await asyncio.wait([self._answering])

    def awaits_answer(self) -> bool:
        return self.history()[-1].role in ("user", "tool")

    def history(self) -> list[Message]:
        """The messages as a model gets them: replies in their calls' order, and no call that faulted."""
        messages, history = self.conversation.messages, [Message("system", self.conversation.system)]
        for position, message in enumerate(messages):
            if message.role != "tool":
                replies = itertools.takewhile(lambda later: later.role == "tool", messages[position + 1 :])
                history += answered_part(message, list(replies))
        return history

    async def _answer(self, provider: Provider, prompt: PromptSpec) -> None:
        rollout = Rollout(self.episode, self.history(), prompt, on_message=self._add)
        try:
            await self._save(provider)
            if self._is_stopped:
                raise asyncio.CancelledError
            self._rollout = asyncio.create_task(rollout.run(provider))
            if text := _ENDINGS.get((await self._rollout).stop_reason):
                self.ending = {"text": text, "is_error": False}
        except asyncio.CancelledError:
            self.ending = {"text": "Stopped.", "is_error": False}
        except Exception as error:
            if not isinstance(error, ToolshedError):
                log.exception("An answer in the chat failed")
            advice = "\nCheck that the model's server runs, and its address in the settings."
            self.ending = {
                "text": explain(error) + advice * isinstance(error, ProviderFault),
                "is_error": True,
            }
        finally:
            self.conversation.messages += rollout.trajectory.unanswered
            await self._save(provider)
            self.provider = self._rollout = None
            self._announce()

    async def _save(self, provider: Provider) -> None:
        said = self.conversation
        said.model = provider.model or provider.name
        said.variables = self.episode.variables.histories()

        def write() -> None:
            said.images = self.episode.images
            self.folder.write(said)

        try:
            await asyncio.to_thread(write)
        except (OSError, ToolshedError) as error:
            text = f"The conversation is not saved ({error}). Mend that; the next message tries again."
            self.ending = {"text": text, "is_error": True}
        self.saved_at = self.folder.changed_at()

    def _add(self, message: Message) -> None:
        self.conversation.messages.append(message)
        self._announce()

    def _announce(self) -> None:
        changed, self.changed = self.changed, asyncio.Event()
        changed.set()
