"""What a model reads of the `scene` tool's results. Directions are words, since signs are easily misread."""

from __future__ import annotations

from toolshed.geometry.poses import Motion
from toolshed.tools._scene.reconstruction import Reconstruction
from toolshed.tools._vision.replies import rounded

_LISTED_CAMERAS = 8
_UP_SOURCES = {
    "level_surface": "from a level surface",
    "assumed_level": "from a surface that is assumed to be level",
    "upright_cameras": "assuming that the camera was held upright",
}


def joined(scene: Reconstruction) -> str:
    indices, sources = scene["image_indices"], scene["depth_sources"]
    scale = "measured depth" if "measured" in sources else "estimated depth, so lengths are rough"
    text = (
        f"Joined {len(indices)} image(s) into {len(scene['points']):,} points, in the frame of image "
        f"{indices[0]}. The scale is from {scale}. Up is {rounded(scene['up'], 2)}, "
        f"{_UP_SOURCES[scene['up_source']]}."
    )
    if 1 < len(indices) <= _LISTED_CAMERAS:
        places = zip(indices, rounded(scene["poses"][:, :3, 3], 2), strict=True)
        text += f" The cameras are at {', '.join(f'{index}: {place}' for index, place in places)}."
    for field, value, remark in (
        (sources, "none", "have no depth, and add no points"),
        (scene["focal_sources"], "other_image", "have no calibration, and were given another image's"),
        (scene["focal_sources"], "field_of_view", "have no known focal length, so angles are rough"),
    ):
        if some := [index for index, own in zip(indices, field, strict=True) if own == value]:
            text += f" {'The images' if some == indices else f'Images {some}'} {remark}."
    return text


def not_joined(groups: list[list[int]]) -> str:
    text = "These images cannot all be joined: they share too little that can be matched."
    if several := [group for group in groups if len(group) > 1]:
        text += f" These groups can, each in a call of its own: {', '.join(map(str, several))}."
    return text


def signed(value: float, form: str, unit: str, positive: str, negative: str) -> str:
    return f"{abs(value):{form}} {unit} {positive if value >= 0 else negative}"


def offset(right: float, forward: float, up: float) -> str:
    ways = ((right, "right", "left"), (forward, "forward", "back"), (up, "up", "down"))
    return "{}, {} and {}".format(*(signed(value, ".3f", "m", *words) for value, *words in ways))


def motion(moved: Motion) -> str:
    return (
        f"moved {offset(moved.right, moved.forward, moved.up)} ({moved.distance:.3f} m in a straight line). "
        f"It turned {signed(moved.turn_right, '.1f', 'degrees', 'right', 'left')} and tilted "
        f"{signed(moved.tilt_up, '.1f', 'degrees', 'up', 'down')}"
    )
