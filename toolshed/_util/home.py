"""Where Toolshed keeps a user's environments, addresses and locks."""

from __future__ import annotations

import os
from pathlib import Path


def home() -> Path:
    """`$TOOLSHED_HOME`, or `~/.toolshed`. It is made if need be, for its owner alone."""
    folder = Path(os.environ.get("TOOLSHED_HOME") or Path.home() / ".toolshed").absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
