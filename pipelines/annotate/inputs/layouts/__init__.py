"""The layouts in which data sets and capture programs store RGB-D frames."""

from __future__ import annotations

from toolshed.errors import InputError

from ..folders import Folder
from ..leftovers import Leftovers
from .base import Layout
from .bop import Bop
from .nerfstudio import Nerfstudio
from .realsense import RealSenseViewer
from .record3d import Record3D
from .scannet import ScanNet
from .seven_scenes import SevenScenes
from .tum import Tum
from .ycb_video import YcbVideo

__all__ = ["Layout", "recognise"]

_LAYOUTS = (Bop, Nerfstudio, Record3D, ScanNet, Tum, YcbVideo, RealSenseViewer, SevenScenes)


def recognise(folder: Folder, left: Leftovers) -> Layout | None:
    """The layout whose top folder this is. A data set's file that cannot be read is reported to `left`."""
    for kind in _LAYOUTS:
        try:
            if layout := kind.find(folder):
                return layout
        except InputError as error:
            left.explain(folder.path, str(error))
    return None
