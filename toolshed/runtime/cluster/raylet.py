"""Noticing that a node's raylet has died. Ray takes long to, and its actors can outlive it."""

from __future__ import annotations

import contextlib
import os
import threading
import time

import psutil

_POLL_S = 0.5


def exit_with_raylet() -> None:
    """End this actor's process as soon as the raylet that started it is dead.

    Without its raylet the actor has no object store and cannot be replaced, but its local sockets would
    still say that all is well. Ray's own check takes a raylet that its parent has not reaped for a live one.
    """

    def watch(raylet: psutil.Process) -> None:
        while True:
            try:
                if not raylet.is_running() or raylet.status() == psutil.STATUS_ZOMBIE:
                    os._exit(1)
            except psutil.NoSuchProcess:
                os._exit(1)
            except (psutil.Error, OSError):  # this process may be out of descriptors
                pass
            time.sleep(_POLL_S)

    with contextlib.suppress(psutil.Error):
        for raylet in [each for each in psutil.Process().parents() if each.name() == "raylet"][:1]:
            threading.Thread(target=watch, args=[raylet], name="toolshed-raylet", daemon=True).start()
