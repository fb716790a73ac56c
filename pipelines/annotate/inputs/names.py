"""What the name of a file or folder says that it holds, and which frame it belongs to.

A frame's key is a name without the word for its role: `kitchen-color` and `kitchen-depth` both have the
key `kitchen`. The functions here take names that `fold` has prepared.
"""

from __future__ import annotations

import re
import unicodedata

#: The formats in which a depth map can be read.
DEPTH_SUFFIXES = (".png", ".npy", ".tif", ".tiff", ".pgm", ".exr", ".pfm")
#: Formats that hold no photo, and that RGB-D programs use for depth.
ARRAY_SUFFIXES = (".npy", ".exr", ".pfm", ".npz", ".raw", ".bin", ".mat", ".h5", ".hdf5", ".depth", ".dpt")
CALIBRATION_SUFFIXES = (".json", ".yaml", ".yml", ".txt", ".csv", ".npy", ".npz", ".xml", ".ini", ".conf", "")
#: The camera files that a user writes for Toolshed.
CAMERA_NAMES = ("camera.json", "camera.yaml", "camera.yml")

_SEPARATORS = "._- "
_GAP = "[._ -]"


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W\d_])(?:{pattern})(?![^\W\d_])")  # with no letter on either side


DEPTH = _word(
    rf"(?:(?:aligned|registered|raw){_GAP})?depth(?:s|{_GAP}?(?:map|image|img)s?)?"
    rf"(?:{_GAP}(?:aligned|registered|raw|to{_GAP}colou?r))?"
)
DISPARITY = _word("disp|disparity|disparities")
COLOUR = _word(rf"(?:(?:colou?r|rgb|jpeg){_GAP}?)?(?:image|img|frame|photo)s?|colou?rs?|rgbs?|gr[ae]y")
MASK = _word(
    rf"(?:mask|label|instance|seg|segmentation|semantic|normal|conf|confidence)s?(?:{_GAP}(?:visib|filt))?"
)
#: Names that are calibration and nothing else, such as `color_camera_info` or `camera-intrinsics`.
CALIBRATION = _word(
    rf"(?:(?:colou?r|rgb){_GAP})?"
    rf"(?:(?:cam(?:era)?{_GAP}?)?(?:intrinsics?|calib(?:ration)?)|cam(?:era)?(?:{_GAP}?(?:info|matrix|params|k))?)"
    rf"(?:{_GAP}(?:colou?r|rgb))?|^(?:k|ost|_info)$"
)
#: Data sets' own files about cameras, which are read only in their data set's layout.
MANIFEST = re.compile(r"transforms(_\w+)?\.json|.*-meta\.mat|.*_(color|depth)_metadata\.csv|depth\.txt")
#: Whole RGB-D recordings in one file.
RECORDING_SUFFIXES = (".r3d", ".sens", ".bag", ".mcap", ".db3")
#: Photos in formats that are not read: cameras' raw files, JPEG XL and JPEG 2000.
UNREAD_PHOTO_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".jxl", ".jp2")


def fold(name: str) -> str:
    """Names that differ only in case, or in how an accent is encoded, mean the same file."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def split(name: str) -> tuple[str, str]:
    """A file name's folded stem and suffix."""
    stem, dot, suffix = fold(name).rpartition(".")
    return (stem, dot + suffix) if stem else (dot + suffix, "")


def keys(role: re.Pattern[str], stem: str) -> list[str]:
    """The stem without the role's word, once for each place where that stands, the last place first."""
    found = []
    for match in role.finditer(stem):
        sides = stem[: match.start()].rstrip(_SEPARATORS), stem[match.end() :].lstrip(_SEPARATORS)
        found.append("_".join(filter(None, sides)))
    return found[::-1]


def key(role: re.Pattern[str], stem: str) -> str | None:
    """The frame that a file of this role belongs to, or None if its name does not have that role."""
    return next(iter(keys(role, stem)), None)
