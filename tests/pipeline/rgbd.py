"""Writing RGB-D files, and reading them as `toolshed annotate` does."""

import json

import numpy as np
import OpenEXR
from PIL import Image

from toolshed.pipelines.annotate.inputs import find_inputs
from toolshed.pipelines.annotate.settings import DataSettings


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | dict):
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    elif isinstance(content, bytes):
        path.write_bytes(content)
    elif path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".exr":
        OpenEXR.File({}, {"R": np.ascontiguousarray(content, np.float32)}).write(str(path))
    else:
        (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)


def find(path, skip=None, **data):
    return find_inputs(path, DataSettings(**data), skip)


def only(path, **data):
    """The one photo under `path`, read."""
    (photo,) = find(path, **data).photos.values()
    return photo.read()
