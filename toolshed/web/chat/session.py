"""One open conversation. An answer runs by itself, so a reload or a broken tunnel loses nothing."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from toolshed.agent import cells
from toolshed.agent.limits import Limits
from toolshed.agent.messages import Message, valid_text
from toolshed.agent.prompt import CONVERSATION, PromptSpec
from toolshed.agent.providers import Provider
from toolshed.agent.providers.base import ContextFull, TextKind
from toolshed.agent.rollout import Rollout, answered_part
from toolshed.errors import ConfigError, ToolshedError
from toolshed.images import video_text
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
_FINAL = ("max_total_pixels", "context_full")  # going on would end in the same way

#: An image, or the frames of a video.
Attachment = Image | list[Image]


class Chat:
    """Use it on the server's loop only.

    Attributes:
        provider: The model that is answering, or None between answers.
        ending: Why the model last stopped, if it had not answered: its `text`, whether it `is_error`, and
            whether it `is_final`, so that only a new conversation helps.
        partial: The `text` and `reasoning` of the turn that the model is writing, so far.
        is_saved: False after a save that failed, when this object holds the only copy.
        changed: Set, and replaced, whenever there is something new to show.
    """

    def __init__(self, folder: ChatFolder, conversation: Conversation, toolkit: ToolkitClient | None) -> None:
        self.folder, self.saved_at = folder, folder.changed_at()
        self.episode = (
            toolkit.episode(conversation.images, restart_sessions=True)
            if toolkit
            else Episode(None, conversation.images)
        )
        for name, history in conversation.variables.items():
            for value in history:
                self.episode.store(name, value)
        self.conversation = conversation
        self.provider: Provider | None = None
        self.ending: dict[str, Any] | None = None
        self.partial: dict[TextKind, str] = {}
        self.is_saved = True
        self.changed = asyncio.Event()
        self._answering: asyncio.Task[None] | None = None
        self._rollout: asyncio.Task[Any] | None = None
        self._is_stopped = False

    def ask(self, provider: Provider, text: str, attached: Sequence[Attachment], prompt: PromptSpec) -> None:
        """Add a message and start the answer. With nothing in it, carry on from the last one."""
        said = self.conversation
        if self.provider is not None:
            raise ConfigError("The model is still answering. Wait for it, or stop it.")
        prompt.check_tools_suffice(self.episode.schemas())
        if text.strip() or attached:
            said.messages.append(self._user_message(text, attached))
            said.title = said.title or valid_text(" ".join(text.split())[:80])
        elif not self.awaits_answer():
            raise ConfigError("There is nothing to answer. Write a message first.")
        # Earlier turns may have called functions that this app does not have.
        said.tools = list(
            {one["function"]["name"]: one for one in (*said.tools, *self.episode.schemas())}.values()
        )
        said.system, said.prompt = prompt.system_text(said.tools), prompt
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

    async def close(self) -> None:
        """Stop, and free the episode."""
        async with self.episode:
            await self.stop()

    def snapshot(self) -> Conversation:
        """All that the page shows now. A call that is still running has a reply that says so."""
        messages = list(self.conversation.messages)
        replies = list(itertools.takewhile(lambda message: message.role == "tool", reversed(messages)))
        answered = {reply.call.id for reply in replies if reply.call}
        for call in messages[-len(replies) - 1].tool_calls if len(messages) > len(replies) else ():
            if call.id not in answered:
                messages.append(Message("tool", "It had not answered yet.", call=call, outcome="fault"))
        variables, images = self.episode.variables.histories(), self.episode.images
        return dataclasses.replace(self.conversation, messages=messages, variables=variables, images=images)

    def awaits_answer(self) -> bool:
        last = self.history()[-1]
        return last.role in ("user", "tool") and answer_from_code(last) is None

    async def as_model_saw(self) -> list[Message]:
        """`history` with the turn loop's notes. During an answer it ends with the model's last turn."""
        messages, history = self.conversation.messages, self.history()
        last = max((at for at, message in enumerate(messages) if message.role != "tool"), default=0)
        if self.provider is not None and messages[last].role == "assistant":
            history = [*self.history(last), messages[last]]
        unchanged = PromptSpec(limits=Limits(max_image_pixels=None, max_total_pixels=None))
        return await Rollout(self.episode, history, unchanged).start()

    def history(self, end: int | None = None) -> list[Message]:
        """The messages as a model gets them: replies in their calls' order, and no call that faulted."""
        messages, history = self.conversation.messages[:end], [Message("system", self.conversation.system)]
        for position, message in enumerate(messages):
            if message.role != "tool":
                replies = itertools.takewhile(lambda later: later.role == "tool", messages[position + 1 :])
                history += answered_part(message, list(replies))
        return history

    def _user_message(self, text: str, attached: Sequence[Attachment]) -> Message:
        """The turn loop tells the model the images' indices. A video's frames also need their times."""
        lines, images = [], []
        for one in attached:
            added = one if isinstance(one, list) else [one]
            indices = [self.episode.add_image(image) for image in added]
            self.episode.store("input_image", added[0])
            lines.append(
                video_text(one, indices[0]) if isinstance(one, list) else f"Image {indices[0]}: <image>"
            )
            images += added
        has_video = any(isinstance(one, list) for one in attached)
        return Message("user", "\n".join([*lines, text]) if has_video else text, images)

    async def _answer(self, provider: Provider, prompt: PromptSpec) -> None:
        system = Message("system", prompt.system_text(self.episode.schemas()))
        rollout = Rollout(self.episode, [system, *self.history()[1:]], prompt, on_message=self._add)
        try:
            await self._save(provider)
            if self._is_stopped:
                raise asyncio.CancelledError
            self._rollout = asyncio.create_task(rollout.run(provider, on_text=self._add_text))
            if text := _ENDINGS.get(reason := (await self._rollout).stop_reason):
                self.ending = {"text": text, "is_error": False, "is_final": reason in _FINAL}
        except asyncio.CancelledError:
            self.ending = {"text": "Stopped.", "is_error": False}
        except ContextFull as error:
            self.ending = {"text": _too_large(error), "is_error": True, "is_final": True}
        except Exception as error:
            if not isinstance(error, ToolshedError):
                log.exception("An answer in the chat failed")
            self.ending = {"text": explain(error), "is_error": True}
        finally:
            self.partial = {}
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
            self.is_saved = True
        except (OSError, ToolshedError) as error:
            text = f"The conversation is not saved ({error}). Export it, or mend that and go on."
            self.is_saved = False
            self.ending = {"text": text, "is_error": True}
        self.saved_at = self.folder.changed_at()

    def _add(self, message: Message) -> None:
        self.conversation.messages.append(message)
        self.partial = {}
        self._announce()

    def _add_text(self, piece: str, kind: TextKind) -> None:
        self.partial = self.partial | {kind: self.partial.get(kind, "") + piece}
        self._announce()

    def _announce(self) -> None:
        changed, self.changed = self.changed, asyncio.Event()
        changed.set()


def answer_from_code(message: Message) -> str | None:
    """The answer, with its tags, if this is the reply to a cell that gave one."""
    call = message.call
    return cells.answer_in(message.text) if call and cells.is_cell(call.name, call.id) else None


def _too_large(error: ContextFull) -> str:
    """The limit on pixels is the app's own, and its error names a setting that the page does not have."""
    return _ENDINGS["max_total_pixels"] if "max_total_pixels" in str(error) else explain(error)
