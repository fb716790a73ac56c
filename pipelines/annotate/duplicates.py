"""One annotation for one object, where a detector has found it several times."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import rle
from .objects import Annotation, Detection

_SAME_MASK = 0.75  # intersection over union, above which two masks are one object under any labels
_INSIDE = 0.8  # the share of a mask that lies in another of its label, above which it is a part of that one
_FILLED = 0.7  # the share of a mask that its parts cover, above which it may be a group of them


def merge_duplicates(objects: Sequence[Annotation]) -> list[Annotation]:
    """The distinct objects, each with the detections that it absorbed under `merged`.

    Of two that share a mask the more confident stays, whatever their labels. Of a whole and its part under
    one label the whole stays, unless it is only a group of more confident objects, like a row of books. A
    cup on a table has another label and another mask, and so stays beside it.

    Args:
        objects: The most confident first. The order is kept.
    """
    masks = {index: rle.runs(found["mask"]) for index, found in enumerate(objects) if found["mask"]}
    areas = {index: rle.area(runs) for index, runs in masks.items()}

    def absorb(winner: int, loser: int) -> None:
        lost = objects[loser]
        detection = Detection(label=lost["label"], score=lost["score"], box=lost["box"])
        if "point" in lost:
            detection["point"] = lost["point"]
        objects[winner]["merged"] += [detection, *lost["merged"]]
        del masks[loser]

    def is_same(a: int, b: int) -> bool:
        shared = rle.shared_area(masks[a], masks[b])
        return shared > _SAME_MASK * (areas[a] + areas[b] - shared)

    def is_part(part: int, whole: int) -> bool:
        if objects[part]["label"] != objects[whole]["label"] or areas[part] >= areas[whole]:
            return False
        return rle.shared_area(masks[part], masks[whole]) > _INSIDE * areas[part]

    for later in list(masks):
        twin = next((earlier for earlier in masks if earlier < later and is_same(earlier, later)), None)
        if twin is not None:
            absorb(twin, later)
    for whole in sorted(masks, key=areas.__getitem__):
        parts = [index for index in masks if is_part(index, whole)]
        surer = [index for index in parts if index < whole]
        if len(surer) > 1 and np.sum([areas[index] for index in surer]) > _FILLED * areas[whole]:
            absorb(surer[0], whole)
        else:
            for part in parts:
                absorb(whole, part)
    return [found for index, found in enumerate(objects) if index in masks or not found["mask"]]
