"""Where a kernel gets its sandbox: a new one each time, or a cheap fork of one."""

from __future__ import annotations

import logging
import resource
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from toolshed._util.settings import parse_settings
from toolshed.errors import ConfigError, StartError, ToolFault
from toolshed.sandbox.launcher import Sandbox
from toolshed.sandbox.limits import SandboxLimits

log = logging.getLogger(__name__)

_OPEN_FILES = 65_536


class Sandboxes:
    """Checks the settings that `CodeExecutor` documents, and starts sandboxes with them."""

    def __init__(self, limits: Mapping[str, Any], sandbox: bool = True, share: Sequence[str] = ()) -> None:
        if not isinstance(sandbox, bool):
            raise ConfigError(f"sandbox must be true or false; got {sandbox!r}.")
        self.limits, self.confined = parse_settings(SandboxLimits, limits, "sandbox"), sandbox
        self._share = [Path(p).expanduser().resolve() for p in ([share] if isinstance(share, str) else share)]
        if missing := [str(path) for path in self._share if not path.exists()]:
            raise ConfigError(f"share names paths that do not exist: {', '.join(missing)}.")
        self._forkserver: Sandbox | None = None
        self._preload: Sequence[str] = ()
        self._lock = threading.Lock()

    def prepare_for_many(self, preload: Sequence[str] = ()) -> None:
        """Import these modules once, and fork later sandboxes from there if the system allows it."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # each kernel takes four in this process
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        self._preload = preload
        try:
            self._forkserver = self._start_forkserver()
            self._forkserver.fork().close()
        except (StartError, ToolFault) as error:
            self._forkserver = None
            self.new().close()  # if there can be no sandbox at all, this says so
            cause = str(error).partition(" A sandbox needs")[0].rpartition("could be started: ")[2]
            if preload and isinstance(error, StartError):
                raise ConfigError(
                    f"The modules in preload cannot be imported in the sandbox: {cause}"
                ) from None
            log.warning("Each kernel will start a whole sandbox, which takes more time and memory: %s", cause)

    def new(self) -> Sandbox:
        with self._lock:
            if self._forkserver is not None:
                if not self._forkserver.alive:
                    self._forkserver = self._start_forkserver()
                return self._forkserver.fork()
        return Sandbox.start(self.limits, self.confined, self._share)

    def _start_forkserver(self) -> Sandbox:
        return Sandbox.start(self.limits, self.confined, self._share, self._preload)
