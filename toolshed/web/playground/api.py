"""The Playground page's data: one Episode, in which a person makes the calls that a model would."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import uuid
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from PIL.Image import Image

from toolshed.errors import InputError, ToolFault
from toolshed.runtime.episode.episode import CallRecord, Episode
from toolshed.web.playground.forms import forms, marks
from toolshed.web.playground.scene import Scene, scene_of, shape_of
from toolshed.web.previews import preview
from toolshed.web.responses import FOREVER, Json
from toolshed.web.site import Site

#: An episode keeps every image and value, so it must end some time.
MOST_CALLS, MOST_IMAGES = 200, 200
_MOST_CHARS = 20_000


class Bench:
    """An episode, and what the page shows of it. Hold `lock` to change it."""

    def __init__(self, site: Site) -> None:
        self._store = site.images
        self.episode: Episode = site.tools().episode(max_reply_chars=_MOST_CHARS)
        self.lock = asyncio.Lock()
        self.scenes: dict[str, Scene] = {}
        self._clouds: list[tuple[Any, Scene]] = []  # with the handle that calls take it by
        self._images: list[dict[str, Any]] = []
        self._held: list[Image] = []  # so that the store goes on finding them
        self._variables: dict[str, list[dict[str, Any]]] = {}

    def state(self) -> dict[str, Any]:
        variables = [
            {"name": name if age == 0 else f"{name}_{len(values) - age}", "earlier": age > 0, **shown}
            for name, values in self._variables.items()
            for age, shown in enumerate(reversed(values))
        ]
        return {
            "images": self._images,
            "calls": self.episode.calls,
            "variables": sorted(variables, key=lambda shown: -shown["call"]),
            "scenes": [
                {"id": key, "view": each.view, "shapes": each.shapes} for key, each in self.scenes.items()
            ],
        }

    def add_image(self, key: str) -> None:
        self._check_room()
        image = self._store.get(key)
        self._show(image, self.episode.add_image(image), "Your image", None)

    async def call(self, name: str, arguments: dict[str, Any]) -> None:
        self._check_room()
        variables = self.episode.variables
        named = [text[1:] for text in arguments.values() if isinstance(text, str) and text.startswith("$")]
        given = [variables.handle(each) for each in named if each in variables]
        with contextlib.suppress(ToolFault):  # its record says so, and the page shows that
            await self.episode.acall(name, arguments)
        await asyncio.to_thread(self._look_at, self.episode.calls[-1], arguments.get("image_index"), given)

    def _check_room(self) -> None:
        if len(self.episode.calls) >= MOST_CALLS or self.episode.num_images >= MOST_IMAGES:
            raise InputError(
                f"The playground holds {MOST_CALLS} calls and {MOST_IMAGES} images. Press Start over."
            )

    def _look_at(self, call: CallRecord, index: Any, given: list[Any]) -> None:
        images, variables = self.episode.images, self.episode.variables
        photo = images[index] if type(index) is int and 0 <= index < len(images) else None
        for returned in call.images:
            drawn_on = index if photo is not None and photo.size == images[returned].size else None
            self._show(images[returned], returned, call.name, drawn_on)
        if photo is None and isinstance(captured := variables.get("captured_image"), Image):
            photo = captured  # a robot's cloud comes without an image
        used = [scene for handle, scene in self._clouds if any(handle is each for each in given)]
        for name in call.variables:
            value = variables[name]
            shown = {
                "call": len(self.episode.calls),
                "marks": marks(name, value),
                **preview(value, self._store),
            }
            self._variables.setdefault(name, []).append(shown)
            if scene := scene_of(value, photo):
                self.scenes[uuid.uuid4().hex] = scene
                self._clouds.append((variables.handle(name), scene))
            elif self._clouds and (shape := shape_of(name, value)):
                shapes = (used[0] if used else self._clouds[-1][1]).shapes
                if shape not in shapes:
                    shapes.append(shape)

    def _show(self, image: Image, index: int, title: str, drawn_on: int | None) -> None:
        """A click on an overlay is meant for the picture beneath it, which is its `source`."""
        source = index if drawn_on is None else self._images[drawn_on]["source"]
        self._images.append({**self._store.put(image), "title": title, "source": source})
        self._held.append(self._store.get(self._images[-1]["id"]))


def router(site: Site) -> APIRouter:
    routes = APIRouter()
    bench = functools.cache(lambda: Bench(site))

    @routes.get("")
    async def state() -> Json:
        return Json({"tools": forms(site.tools()), **bench().state()})

    @routes.delete("")
    async def start_over() -> Json:
        bench.cache_clear()  # a call in flight ends in the old episode, which is then freed
        return Json(bench().state())

    @routes.post("/images")
    async def add_image(id: Annotated[str, Body(embed=True)]) -> Json:
        async with (current := bench()).lock:
            await asyncio.to_thread(current.add_image, id)
            return Json(current.state())

    @routes.post("/calls")
    async def call(name: Annotated[str, Body()], arguments: Annotated[dict[str, Any], Body()]) -> Json:
        async with (current := bench()).lock:
            await current.call(name, arguments)
            return Json(current.state())

    @routes.get("/scenes/{key}")
    async def cloud(key: str) -> Response:
        if key not in bench().scenes:
            raise InputError("The playground no longer holds this cloud. Reload the page.")
        return Response(bench().scenes[key].data, media_type="application/octet-stream", headers=FOREVER)

    return routes
