"""How far an annotated image's sizes can be trusted, for the terminal, the pages and the exports alike."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class Caveat(NamedTuple):
    """A reason why a size or a distance is an estimate."""

    tag: str  # for a table's cell
    meaning: str


CAVEATS = {
    "estimated_depth": Caveat("depth", "a model estimated the depth"),
    "guessed_focal_length": Caveat("focal", "the focal length is a guess"),
    "published_camera": Caveat("camera", "the camera is the data set's default, not a calibration"),
    "input_warning": Caveat("input", "there is a warning about the image's files"),
    "truncated": Caveat("cut", "the frame cuts the object, so it may be larger"),
    "little_depth": Caveat("holes", "under half of the mask has depth"),
    "unseen_foot": Caveat("foot", "the object is taken to reach the surface below, so it may be shorter"),
}
OBJECT_COLUMNS = ("Object", "Score", "Distance (m)", "Size (m)", "Height (m)", "Caveats")
ASSUMED_UP = "the view is steep, and a surface was assumed to be level"

_LITTLE_DEPTH = 0.5
_UNSEEN_FOOT = 0.05  # of the height
_MARGIN = 0.005  # of the image: masks and boxes of cut objects often stop this far short of the frame
_IMAGE_KEYS = ("camera", "camera_from", "focal_source", "up", "up_source")


def touches_frame(box: Sequence[float]) -> bool:
    """Whether an (x0, y0, x1, y1) box, in fractions of the image, reaches the image's edge."""
    return min(box) <= _MARGIN or max(box) >= 1 - _MARGIN


def completed(output: Mapping[str, Any]) -> dict[str, Any]:
    """A record's output with each object's `size_caveats`, and with the keys that older runs lack."""
    if "objects" not in output:  # an agent's data
        return dict(output)
    image = {key: value for key, value in output.items() if key != "objects"}
    image |= {key: output.get(key) for key in (*_IMAGE_KEYS, "objects_left_out")}
    image |= {key: output.get(key, []) for key in ("warnings", "notes")}
    return image | {"objects": [_completed_object(image, found) for found in output["objects"]]}


def image_caveats(image: Mapping[str, Any]) -> list[str]:
    """The caveats that hold for every size in an image."""
    applies = {
        "estimated_depth": image["depth"] == "estimated",
        "guessed_focal_length": image["focal_source"] == "field_of_view",
        "published_camera": image["focal_source"] == "published",
        "input_warning": bool(image["warnings"]),
    }
    return [name for name, holds in applies.items() if holds]


def _completed_object(image: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    found = dict(given)
    found.setdefault("truncated", touches_frame(found["box"]) if found.get("box") else None)
    found |= {key: found.get(key) for key in ("height", "unseen_foot", "depth_coverage")}
    found.setdefault("merged", [])
    caveats = image_caveats(image) + ["truncated"] * bool(found["truncated"])
    if found["depth_coverage"] is not None and found["depth_coverage"] < _LITTLE_DEPTH:
        caveats.append("little_depth")
    if found["unseen_foot"] and found["unseen_foot"] > _UNSEEN_FOOT * found["height"]:
        caveats.append("unseen_foot")
    return found | {"size_caveats": caveats if found["box_3d"] else []}


def object_row(image: Mapping[str, Any], found: Mapping[str, Any]) -> list[str]:
    """The cells under `OBJECT_COLUMNS` for an object of a `completed` image. `~` marks an estimate."""
    others = dict.fromkeys(other["label"] for other in found["merged"] if other["label"] != found["label"])
    name = f"{found['label']} (or {', '.join(others)})" if others else found["label"]
    score = "–" if found["score"] is None else f"{found['score']:.2f}"
    if (box := found["box_3d"]) is None:
        return [name, score, "–", "–", "–", CAVEATS["truncated"].tag if found["truncated"] else ""]
    mark = "~" if found["size_caveats"] else ""
    sides = " × ".join(f"{side:.2f}" for side in box["extent"]) + " (degenerate)" * box["degenerate"]
    height_mark = "~" if image["up_source"] == "assumed_level" else mark
    height = "–" if found["height"] is None else f"{height_mark}{found['height']:.2f}"
    tags = ", ".join(CAVEATS[caveat].tag for caveat in found["size_caveats"])
    return [name, score, f"{mark}{box['distance']:.2f}", mark + sides, height, tags]


def explain(caveats: Iterable[str]) -> str:
    """The key to a table's tags, as a sentence; empty if there are none."""
    present = set(caveats)
    parts = [f"{caveat.tag}: {caveat.meaning}" for name, caveat in CAVEATS.items() if name in present]
    return f"~ marks an estimate ({'; '.join(parts)})." if parts else ""
