"""An episode's images, by `image_index`: those that it was given, and those that its tools returned."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from PIL.Image import Image

from toolshed._util.event_loop import in_turn
from toolshed.errors import BadCall
from toolshed.tool_result import ToolResult


class Images:
    """Each entry is an image or the handle of one, which is loaded only when somebody needs its pixels."""

    def __init__(self, inputs: Sequence[Image] = ()) -> None:
        self.entries: list[Any] = list(inputs)
        self._packed: dict[int, Future[Any]] = {}  # by image_index, the handle that sends it to a pool
        self._returned: dict[int, tuple[ToolResult, int]] = {}  # by image_index, its result and position

    def __len__(self) -> int:
        return len(self.entries)

    def add(self, image: Image) -> int:
        self.entries.append(image)
        return len(self.entries) - 1

    def add_returned(self, result: ToolResult) -> list[int]:
        """Add the images of a tool's result, and return their indices."""
        indices = [self.add(image) for image in result.outputs()[1]]
        self._returned |= {index: (result, position) for position, index in enumerate(indices)}
        return indices

    def input_indices(self) -> list[int]:
        return [index for index in range(len(self.entries)) if index not in self._returned]

    def index_of_input(self, image: Image) -> int | None:
        """The index of this very input image, or else of the latest one with the same pixels."""
        inputs = [(index, self.entries[index]) for index in reversed(self.input_indices())]
        for index, entry in inputs:
            if entry is image:
                return index
        for index, entry in inputs:
            if isinstance(entry, Image) and entry.size == image.size and entry.tobytes() == image.tobytes():
                return index
        return None

    def load_all(self) -> list[Image]:
        images = list(self.entries)
        for index, (result, position) in self._returned.items():
            images[index] = result.image[position]
        return images

    async def argument(self, index: int, for_pool: bool) -> Any:
        """The image as a call's argument. One that goes to a pool is packed once for all calls."""
        if not 0 <= index < len(self.entries):
            raise BadCall(f"There is no image {index}. {self._valid_indices()}")
        if not for_pool:
            return self.entries[index]
        if not isinstance(self.entries[index], Image):  # a handle already
            return self.entries[index]
        from toolshed.runtime.transport.payloads import pack_image

        packing = self._packed.get(index)
        if packing is None or (packing.done() and packing.exception()):
            packing = self._packed[index] = in_turn(pack_image, self.entries[index])
        # Shielded, because a turn's other calls wait for it too.
        return packing.result() if packing.done() else await asyncio.shield(asyncio.wrap_future(packing))

    def check_argument(self, value: Any) -> None:
        """Refuse what a model wrote in place of an index."""
        if value is None or isinstance(value, str | bool | float | list | dict):
            raise BadCall(f"image_index must be a whole number. {self._valid_indices()}")

    def _valid_indices(self) -> str:
        count = len(self.entries)
        return f"Valid image_index: 0 to {count - 1}." if count else "There are no images yet."
