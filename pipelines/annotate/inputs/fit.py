"""Whether a calibration fits its image.

Most camera files do not say for which image size they hold. The principal point (cx, cy) does: a lens's
axis meets its sensor near the middle, so a point far from there means a calibration for another size.
"""

from __future__ import annotations

import math

from toolshed.errors import InputError
from toolshed.geometry import Camera

from .calibration import INTRINSICS, SIZE, Calibration

Size = tuple[int, int]

# Distances of the principal point from the middle, in shares of the image's width or height.
_ORDINARY = 0.09  # up to here nothing is doubted
_FAR = 0.12  # past this along both axes, no cropping is likely to be the cause
_CLEARLY_NEARER = 0.05

_WIDEST_VIEW = 130  # degrees; ultra-wide phone lenses and wide depth cameras see about 120

_STATE_THE_SIZE = "Give fx, fy, cx and cy in pixels, with the width and height at which they were calibrated."


def fit_camera(given: Calibration, size: Size, depth_size: Size | None = None) -> tuple[Camera, list[str]]:
    """The camera for a photo of this size, with warnings about it. Raises `InputError` if it cannot be right.

    Besides a file's keys, a data set may give `likely_sizes`, at which its cameras were calibrated, and
    `is_exact`, if the numbers are known to be for this very image.
    """
    missing = [name for name in INTRINSICS if name not in given]
    if ("width" in given) != ("height" in given):
        missing += [name for name in SIZE if name not in given]
    if missing:
        raise InputError(f"The camera lacks {', '.join(missing)}. Add it to the camera file or data.camera.")
    fx, fy, cx, cy = (given[name] for name in INTRINSICS)
    camera = Camera(fx, fy, cx, cy, given.get("width", size[0]), given.get("height", size[1]))
    warnings = list(given.get("warnings", ()))
    if given.get("is_exact"):
        return camera, warnings

    point = f"principal point ({cx:.0f}, {cy:.0f})"
    if "width" not in given:
        others = dict.fromkeys(given.get("likely_sizes", ()), "the data set's original images")
        others |= {depth_size: "the depth map"} if depth_size and all(depth_size) else {}
        if other := _better_size(camera, list(others)):
            camera = Camera(fx, fy, cx, cy, *other)
            warnings.append(
                f"The camera was calibrated for {others[other]} ({_text(other)}), not the photo "
                f"({_text(size)}), as its principal point shows. It was scaled to the photo."
            )
        elif min(_offsets(camera, size)) > _FAR:
            on_its_side = max(_offsets(camera, size[::-1])) <= _ORDINARY
            cause = "It fits the image on its side, so turn both alike. " if on_its_side else ""
            raise InputError(
                f"The camera does not fit its image: its {point} is far from the middle of {_text(size)}. "
                f"{cause}{_STATE_THE_SIZE}"
            )
    if min(fx, fy) < camera.width / 20 or not (0 <= cx <= camera.width and 0 <= cy <= camera.height):
        raise InputError(f"{camera} does not fit its image. {_STATE_THE_SIZE}")
    offsets = _offsets(camera, camera.size)
    if max(offsets) > _FAR or min(offsets) > _ORDINARY:
        warnings.append(
            f"The camera's {point} is far from the middle of {_text(camera.size)}. Unless the photo was "
            "cropped, the camera was calibrated at another size: give that as its width and height."
        )
    view = 2 * math.degrees(math.atan(max(camera.width / fx, camera.height / fy) / 2))
    if view > _WIDEST_VIEW:
        warnings.append(
            f"The camera's focal length ({fx:.0f}) means a field of view of {view:.0f}°, which is wider than "
            "ordinary lenses have. If it is in millimetres, give fx and fy in pixels."
        )
    if not 0.9 < fx / fy < 1.1:
        warnings.append(
            f"The camera's fx and fy differ ({fx:.0f} and {fy:.0f}), as only a stretched photo's do."
        )
    return camera, warnings


def _better_size(camera: Camera, sizes: list[Size]) -> Size | None:
    """The one among `sizes` that the principal point fits, if it clearly does not fit the camera's own."""
    own = max(_offsets(camera, camera.size))
    best = min(sizes, key=lambda size: max(_offsets(camera, size)), default=None)
    if best is None or own <= _ORDINARY:
        return None
    return best if max(_offsets(camera, best)) <= min(_ORDINARY, own - _CLEARLY_NEARER) else None


def _offsets(camera: Camera, size: Size) -> tuple[float, float]:
    return abs(camera.cx / size[0] - 0.5), abs(camera.cy / size[1] - 0.5)


def _text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
