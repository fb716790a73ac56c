"""The argument that names several images: their indices in an episode, or the images themselves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import SkipValidation

from toolshed.errors import BadCall
from toolshed.tools._vision import checks

#: Indices to a model, though a program may pass images.
Images = Annotated[list[int] | None, SkipValidation]

MAX_IMAGES = 64


def chosen_images(
    images: Any, episode_images: Sequence[Any] | None, inputs: Sequence[int] | None
) -> dict[int, Image.Image]:
    """The images by index, in the order given. Without `images`, the episode's input images.

    Images that are given themselves are numbered from 0.
    """
    known = episode_images or ()
    if images is None:
        images = list(range(len(known)) if inputs is None else inputs)
    elif isinstance(images, str | np.ndarray):
        images = checks.array("images", images, "a list of image indices").tolist()
    if not isinstance(images, list | tuple) or not 0 < len(images) <= MAX_IMAGES:
        raise BadCall(f"images must be a list of 1 to {MAX_IMAGES} image indices, such as [0, 1, 2].")
    if all(isinstance(image, Image.Image) for image in images):
        return dict(enumerate(images))
    for index in images:
        if (
            isinstance(index, bool)
            or not isinstance(index, int | float | np.integer)
            or index not in range(len(known))
        ):
            valid = f"Valid indices: 0 to {len(known) - 1}." if known else "Send the images themselves."
            raise BadCall(f"There is no image {str(index)[:40]}. {valid}")
    if len(set(images)) < len(images):
        raise BadCall("images names an image twice. Name each once.")
    return {int(index): known[int(index)] for index in images}
