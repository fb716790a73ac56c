"""One visitor's playground: an Episode in which a person makes the calls that a model would."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from PIL.Image import Image

from toolshed.errors import InputError, ToolFault
from toolshed.runtime.episode.episode import CallRecord, Episode
from toolshed.web.playground.forms import marks
from toolshed.web.playground.scene import Scene, joined_scene_of, scene_of, shape_of
from toolshed.web.previews import preview
from toolshed.web.site import Site

#: An episode keeps every image and value, so it must end some time.
MOST_CALLS, MOST_IMAGES = 200, 200
_MOST_CHARS = 20_000


class MixedPhotos(InputError):
    """A call would combine what was measured in different photos, which is hardly ever meant."""


@dataclass(frozen=True)
class _Value:
    """One value of a variable."""

    photos: frozenset[int]  # the indices of the photos that it was made from
    scene: Scene | None
    shown: dict[str, Any]


class Bench:
    """Use it on the server's loop only. Changes run one at a time, in the order in which they came."""

    def __init__(self, site: Site) -> None:
        self.id = uuid.uuid4().hex
        self.scenes: dict[str, Scene] = {}
        self._store = site.images
        self._episode: Episode = site.tools().episode(max_reply_chars=_MOST_CHARS, restart_sessions=True)
        self._lock = asyncio.Lock()
        self._pending: list[str] = []  # the names of the calls that run or wait
        self._images: list[dict[str, Any]] = []
        self._held: list[Image] = []  # so that the store goes on finding them
        self._values: dict[str, list[_Value]] = {}
        self._is_closed = False
        self._shown = self._describe()

    def state(self) -> dict[str, Any]:
        return self._shown | {"id": self.id, "pending": list(self._pending)}

    async def add_images(self, keys: Sequence[str]) -> None:
        images = [self._store.get(key) for key in keys]

        def add() -> None:
            for image in images:
                self._show(image, self._episode.add_image(image), "Your image", None)

        async with self._changing():
            await asyncio.to_thread(add)

    async def call(self, name: str, arguments: dict[str, Any], may_mix: bool) -> None:
        self._pending.append(name)
        try:
            async with self._changing():
                given = self._given(arguments)
                origins = {text: value.photos for text, value in given.items() if value.photos}
                if (index := self._image_index(arguments)) is not None:
                    origins["the image"] = frozenset([self._images[index]["photo"]])
                if origins and not may_mix and not frozenset.intersection(*origins.values()):
                    parts = [f"{text} is from image {min(photos)}" for text, photos in origins.items()]
                    raise MixedPhotos(f"Not run, since it mixes photos: {', '.join(parts)}.")
                with contextlib.suppress(ToolFault):  # its record says so, and the page shows that
                    await self._episode.acall(name, arguments)
                scenes = [value.scene for value in given.values() if value.scene]
                # What is found in the frame that several views share belongs to none of them.
                is_shared = any(scene.is_joined for scene in scenes)
                photos = frozenset[int]().union(*(() if is_shared else origins.values()))
                await asyncio.to_thread(self._look_at, self._episode.calls[-1], index, photos, scenes)
        finally:
            self._pending.remove(name)

    async def close(self) -> None:
        """Drop the calls that wait, let the one that runs end, and free the episode."""
        self._is_closed = True
        async with self._lock, self._episode:
            self._held.clear()

    @contextlib.asynccontextmanager
    async def _changing(self) -> AsyncIterator[None]:
        async with self._lock:
            if self._is_closed:
                raise InputError("Not run, since the playground was started over.")
            if len(self._episode.calls) >= MOST_CALLS or self._episode.num_images >= MOST_IMAGES:
                raise InputError(
                    f"The playground holds {MOST_CALLS} calls and {MOST_IMAGES} images. Press Start over."
                )
            yield
            self._shown = self._describe()

    def _describe(self) -> dict[str, Any]:
        variables = [
            {"name": name if age == 0 else f"{name}_{len(values) - age}", "base_name": name}
            | {"photos": sorted(value.photos), **value.shown}
            for name, values in self._values.items()
            for age, value in enumerate(reversed(values))
        ]
        return {
            "images": list(self._images),
            "calls": list(self._episode.calls),
            "variables": sorted(variables, key=lambda shown: -shown["call"]),
            "scenes": [
                {"id": key, "view": each.view, "shapes": list(each.shapes), "photos": sorted(each.photos)}
                for key, each in self.scenes.items()
            ],
        }

    def _given(self, arguments: dict[str, Any]) -> dict[str, _Value]:
        """The variables that are whole arguments, by their `$name`."""
        known = {
            f"${name}_{number}": value
            for name, values in self._values.items()
            for number, value in enumerate(values, 1)
        } | {f"${name}": values[-1] for name, values in self._values.items()}
        texts = (text.strip() for text in arguments.values() if isinstance(text, str))
        return {text: known[text] for text in texts if text in known}

    def _image_index(self, arguments: dict[str, Any]) -> int | None:
        index = arguments.get("image_index")
        return index if type(index) is int and 0 <= index < len(self._images) else None

    def _look_at(
        self, call: CallRecord, index: int | None, photos: frozenset[int], used: list[Scene]
    ) -> None:
        images, variables = self._episode.images, self._episode.variables
        photo = None if index is None else images[index]
        for returned in call.images:
            drawn_on = index if photo is not None and photo.size == images[returned].size else None
            self._show(images[returned], returned, call.name, drawn_on)
        if photo is None and isinstance(captured := variables.get("captured_image"), Image):
            photo = captured  # a robot's cloud comes without an image
        for name in call.variables:
            value = variables[name]
            if scene := scene_of(value, photo) or joined_scene_of(value):
                scene.photos = photos
                self.scenes[uuid.uuid4().hex] = scene
            elif shape := shape_of(name, value):
                fitting = used or [each for each in reversed(self.scenes.values()) if each.photos == photos]
                if fitting and shape not in fitting[0].shapes:
                    fitting[0].shapes.append(shape)
            shown = {"call": len(self._episode.calls), "marks": marks(name, value)}
            self._values.setdefault(name, []).append(
                _Value(photos, scene, shown | preview(value, self._store))
            )

    def _show(self, image: Image, index: int, title: str, drawn_on: int | None) -> None:
        """A click on an overlay is meant for the picture beneath it, which is its `photo`."""
        photo = index if drawn_on is None else self._images[drawn_on]["photo"]
        self._images.append({**self._store.put(image), "title": title, "photo": photo})
        self._held.append(self._store.get(self._images[-1]["id"]))
