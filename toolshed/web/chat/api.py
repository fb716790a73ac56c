"""The Chat page's API."""

from __future__ import annotations

import asyncio
import functools
import itertools
import math
import os
import shutil
import time
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from toolshed._util.home import home
from toolshed.agent.cells import is_cell
from toolshed.agent.checkpoint import conversation_prompt
from toolshed.agent.messages import Message
from toolshed.agent.stored import store_message
from toolshed.errors import InputError
from toolshed.images.video import DEFAULT_FRAMES
from toolshed.prompts.variables import keeps_variables
from toolshed.runtime.episode.variables import loaded
from toolshed.web.chat.folder import ChatFolder, Conversation, conversation_zip, sharegpt_zip
from toolshed.web.chat.models import ModelChoice, Models
from toolshed.web.chat.session import CHAT_PROMPT, Chat, answer_from_code
from toolshed.web.previews import Preview, preview
from toolshed.web.responses import Json, json_lines
from toolshed.web.site import Site

MAX_IMAGES = 16
_KEPT_OPEN = 8
_PREVIEWS = 50
_PARTIAL_EVERY_S = 0.05

#: A video, as the ids of its frames.
Frames = Annotated[list[str], Field(min_length=1, max_length=DEFAULT_FRAMES)]


class Question(BaseModel):
    chat: str | None = None
    text: str = ""
    images: list[str | Frames] = Field([], max_length=MAX_IMAGES)
    model: ModelChoice
    system: str | None = None
    interface: Literal["calls", "code"] | None = None
    max_turns: int | None = Field(None, ge=1, le=100)


class Chats:
    """The saved conversations. The few that were used last stay open, with their variables in Ray."""

    def __init__(self, site: Site) -> None:
        self.root = site.chats or home() / "chats"
        self.open: dict[str, Chat] = {}
        self._site = site
        self._reading = asyncio.Lock()
        self._heading = functools.lru_cache(4096)(self._read_heading)

    def headings(self) -> list[dict[str, Any]]:
        unsaved = {name: chat.conversation for name, chat in dict(self.open).items() if not chat.is_saved}
        found = [
            (ChatFolder(file.parent).changed_at(), file.parent.name) for file in self.root.glob("*/chat.json")
        ]
        newest_first = sorted(((at, name) for at, name in found if at and name not in unsaved), reverse=True)
        return [
            {"id": name, "changed_at": time.time(), "title": said.title, "model": "not saved"}
            for name, said in unsaved.items()
        ] + [self._heading(name, at) for at, name in newest_first]

    def folder(self, name: str) -> ChatFolder:
        if name in self.open:
            return self.open[name].folder
        if (
            not self.root.is_dir()
            or name not in os.listdir(self.root)
            or not (self.root / name / "chat.json").exists()
        ):
            raise InputError("There is no such conversation. It may have been deleted.")
        return ChatFolder(self.root / name)

    async def get(self, name: str) -> Chat:
        async with self._reading:
            folder, chat = self.folder(name), self.open.get(name)
            # Another app may have added to it.
            if chat is None or (_is_idle(chat) and folder.changed_at() not in (chat.saved_at, None)):
                chat = self.create(folder, await asyncio.to_thread(folder.read))
            await self.keep(chat)
            return chat

    def create(self, folder: ChatFolder, conversation: Conversation) -> Chat:
        return Chat(folder, conversation, self._site.tools() if self._site.toolkit else None)

    async def keep(self, chat: Chat) -> None:
        earlier = self.open.pop(chat.folder.path.name, chat)
        self.open[chat.folder.path.name] = chat
        dropped = [self.open.pop(name) for name in list(self.open)[:-_KEPT_OPEN] if _is_idle(self.open[name])]
        for other in dropped + [earlier] * (earlier is not chat):
            await other.close()

    def _read_heading(self, name: str, changed_at: float) -> dict[str, Any]:
        try:
            document = ChatFolder(self.root / name).document()
        except InputError:  # opening it says why
            document = {"title": name, "model": "cannot be opened"}
        return {"id": name, "changed_at": changed_at} | {key: document.get(key) for key in ("title", "model")}


def router(site: Site) -> APIRouter:
    routes, chats, models = APIRouter(), Chats(site), Models(site.policy)

    @routes.get("/options")
    def options() -> Json:
        specs = site.toolkit.specs.values() if site.toolkit else ()
        runs_cells = keeps_variables([schema for spec in specs for schema in spec.openai_schemas(True)])
        offers = {"providers": models.offers(), "system": CHAT_PROMPT.system_prompt, "runs_cells": runs_cells}
        return Json(offers | {"max_images": MAX_IMAGES})

    @routes.get("/saved")
    def saved() -> Json:
        return Json(chats.headings())

    @routes.post("/ask")
    async def ask(question: Question) -> Json:
        held = site.images.get
        images = [held(one) if isinstance(one, str) else list(map(held, one)) for one in question.images]
        in_use = [chat.provider for chat in chats.open.values()]
        provider = await asyncio.to_thread(models.provider, question.model, in_use)
        prompt = await asyncio.to_thread(conversation_prompt, provider, CHAT_PROMPT)
        if question.system is not None:
            prompt = prompt.changed(system_prompt=question.system.strip(), explain_variables=True)
        prompt = prompt.changed(interface=question.interface)
        if question.max_turns is not None:
            prompt = prompt.changed(limits={"max_turns": question.max_turns})
        if question.chat is None:
            name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
            chat = chats.create(ChatFolder(chats.root / name), Conversation())
        else:
            chat = await chats.get(question.chat)
        chat.ask(provider, question.text, images, prompt)
        await chats.keep(chat)
        return Json({"id": chat.folder.path.name})

    @routes.get("/saved/{name}")
    async def follow(name: str, start: Annotated[int, Query(ge=0)] = 0) -> Response:
        return json_lines(_updates(await chats.get(name), start, site))

    @routes.post("/saved/{name}/stop")
    async def stop(name: str) -> Json:
        await (await chats.get(name)).stop()
        return Json({})

    @routes.get("/saved/{name}/export")
    async def export(name: str, layout: Literal["folder", "sharegpt"]) -> Response:
        chat = await chats.get(name)
        said = chat.snapshot()
        if layout == "sharegpt":
            data = await asyncio.to_thread(
                sharegpt_zip, name, await chat.as_model_saw(), said.tools, said.prompt or CHAT_PROMPT
            )
        else:
            data = await asyncio.to_thread(conversation_zip, name, said)
        return Response(data, media_type="application/zip")

    @routes.delete("/saved/{name}")
    async def delete(name: str) -> Json:
        path = chats.folder(name).path
        if chat := chats.open.get(name):
            await chat.close()
            chats.open.pop(name, None)
        if path.exists():
            await asyncio.to_thread(path.unlink if path.is_symlink() else lambda: shutil.rmtree(path))
        return Json({})

    return routes


def _is_idle(chat: Chat) -> bool:
    """Whether its folder holds all that it does."""
    return chat.provider is None and chat.is_saved


async def _updates(chat: Chat, start: int, site: Site) -> AsyncIterator[dict[str, Any]]:
    """The messages from `start` on and the variables, then each change, until the turn has ended."""
    previews: dict[int, tuple[Any, Preview]] = {}

    def show(messages: list[Message], handles: dict[str, Any]) -> dict[str, Any]:
        for handle in handles.values():
            if id(handle) not in previews:
                previews[id(handle)] = handle, _preview(handle, site)
        return {
            "messages": [_shown(message, chat, site) for message in messages],
            "variables": [{"name": name, **previews[id(handle)][1]} for name, handle in handles.items()],
        }

    while True:
        changed, said, variables = chat.changed, chat.conversation, chat.episode.variables
        state = {
            "start": start,
            "title": said.title,
            "busy": chat.provider is not None,
            "ending": chat.ending,
            "partial": chat.partial,
        }
        state["can_continue"] = not state["busy"] and chat.awaits_answer()
        state["unsaved"] = [name for name in said.unsaved if name not in variables]
        newest = sorted(
            variables, key=lambda name: -1 if (by := variables.stored_by(name, math.inf)) is None else by
        )
        handles = {name: variables.handle(name) for name in itertools.islice(reversed(newest), _PREVIEWS)}
        messages, start = said.messages[start:], len(said.messages)
        yield state | await asyncio.to_thread(show, messages, handles)
        if not state["busy"]:
            return
        await changed.wait()
        while chat.partial and len(said.messages) == start:  # only the text grows, so nothing else is sent
            changed = chat.changed
            yield {"partial": chat.partial}
            await asyncio.sleep(_PARTIAL_EVERY_S)
            await changed.wait()


def _shown(message: Message, chat: Chat, site: Site) -> dict[str, Any]:
    entry = store_message(message, site.images.put)
    if message.role == "user":
        entry["indices"] = list(map(chat.episode.index_of, message.images))
    entry["cells"] = [call.id for call in message.tool_calls if is_cell(call.name, call.id)]
    return entry | {"has_answer": answer_from_code(message) is not None}


def _preview(handle: Any, site: Site) -> Preview:
    try:
        return preview(loaded(handle), site.images)
    except Exception as error:  # it was lost with its node, or needs a library of its tool's environment
        return {"kind": "value", "summary": "no preview", "text": f"{type(error).__name__}: {error}"[:300]}
