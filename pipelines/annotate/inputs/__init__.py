"""A user's photos, with the depth maps and cameras that belong to them. docs/rgbd.md lists the layouts."""

from .photos import LoadedPhoto, Photo
from .search import Inputs, find_inputs

__all__ = ["Inputs", "LoadedPhoto", "Photo", "find_inputs"]
