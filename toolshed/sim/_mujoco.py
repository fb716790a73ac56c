"""MuJoCo, imported so that it renders without a display."""

import contextlib
import importlib
import logging
import os
import sys
from typing import Any

from toolshed.errors import StartError, require

if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "osmesa")  # read once, when mujoco is first imported

# OSMesa makes its LLVM's symbols global. Triton, which torch imports when it needs it, carries another
# LLVM and crashes the process if it loads second.
if os.environ.get("MUJOCO_GL") == "osmesa":
    with contextlib.suppress(ImportError):
        importlib.import_module("triton")

NO_RENDERER = (
    "MuJoCo cannot render ({}). Install OSMesa (Debian and Ubuntu: apt install libosmesa6), "
    "or set MUJOCO_GL=egl on a machine with a GPU."
)

try:
    mujoco: Any = require("mujoco", "sim")
except (AttributeError, OSError) as error:  # how PyOpenGL fails when the library is absent
    raise StartError(NO_RENDERER.format(error)) from error

# Without a handler, MuJoCo appends its warnings to a file in the working directory.
mujoco.set_mju_user_warning(logging.getLogger("toolshed.sim").warning)
