"""`toolshed annotate`: the objects in a folder of images, as masks and 3D boxes or as an agent's data."""

from .pipeline import Annotate

__all__ = ["Annotate"]
