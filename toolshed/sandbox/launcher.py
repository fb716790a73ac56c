"""A running sandbox, as its host sees it."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from toolshed.errors import StartError, ToolFault
from toolshed.sandbox import jail
from toolshed.sandbox.limits import SandboxLimits
from toolshed.sandbox.protocol import Command

SERVER_TIMEOUT_S = 120  # for the server, which runs no code: only a machine in trouble takes this long

_REFUSAL = (
    "Code cannot run here, because no sandbox could be started: {cause}. A sandbox needs Linux with "
    "bubblewrap, libseccomp and user namespaces (apt install bubblewrap libseccomp2; see docs/code.md). "
    "To run code WITHOUT a sandbox, with all of your files and rights, pass sandbox=False "
    "(in a tool's config: args.sandbox=false)."
)


class Sandbox:
    """The server process. It lives until `close`, garbage collection, or the end of this process."""

    def __init__(self, limits: SandboxLimits, confined: bool = True, share: Sequence[Path] = ()) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(SERVER_TIMEOUT_S)
        self._owned: list[subprocess.Popen[bytes]] = []
        self._stop = weakref.finalize(self, _stop, self._control, self._owned, os.getpid())
        with tempfile.TemporaryFile() as log:
            try:
                with theirs:
                    if confined:
                        self._start_confined(theirs.fileno(), limits, share, log)
                    else:
                        self._spawn(jail.unconfined(theirs.fileno(), limits), [theirs.fileno()], log)
                self._report()
            except (OSError, ValueError, ToolFault) as error:
                self.close()
                log.seek(0)
                output = log.read().decode(errors="replace").strip().splitlines()
                cause = (output[-1] if output else str(error)).rstrip(".")
                text = _REFUSAL if confined else "The code's interpreter did not start: {cause}."
                raise StartError(text.format(cause=cause)) from None

    @property
    def alive(self) -> bool:
        return self._stop.alive and self._owned[0].poll() is None

    def send(self, command: Command, descriptors: Sequence[int] = ()) -> None:
        try:
            if descriptors:
                socket.send_fds(self._control, [command.value], descriptors)
            else:
                self._control.sendall(command.value)
        except OSError as error:
            raise self._lost(error) from None

    def end(self, command: Command) -> dict[str, Any]:
        """End the interpreter. The report has its exit `status`, if it was gone, and `tmp_overflowed`."""
        self.send(command)
        report = self._report()
        if not report["clean"]:
            self.close()
        return report

    def close(self) -> None:
        self._stop()

    def _report(self) -> dict[str, Any]:
        line = b""
        try:
            while not line.endswith(b"\n"):
                if not (piece := self._control.recv(4096)):
                    raise ConnectionResetError("it has exited")
                line += piece
        except OSError as error:
            raise self._lost(error) from None
        return dict(json.loads(line))

    def _lost(self, error: OSError) -> ToolFault:
        self.close()
        return ToolFault(f"The sandbox does not answer ({error}).")

    def _start_confined(
        self, control: int, limits: SandboxLimits, share: Sequence[Path], log: IO[bytes]
    ) -> None:
        if os.getuid() != 0:
            self._spawn(jail.confined(control, limits, share, []), [control], log)
            return
        # Root must become another user inside, which takes a wider map of ids than bubblewrap writes.
        (info, their_info), (go, their_go) = socket.socketpair(), socket.socketpair()
        with info, go:
            with their_info, their_go:
                descriptors = [their_info.fileno(), their_go.fileno()]
                options = ["--info-fd", str(descriptors[0]), "--userns-block-fd", str(descriptors[1])]
                options += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
                self._spawn(jail.confined(control, limits, share, options), [control, *descriptors], log)
            info.settimeout(SERVER_TIMEOUT_S)
            output = b""
            while b"}" not in output and (piece := info.recv(4096)):
                output += piece
            pid = json.loads(output)["child-pid"]
            for name in ("uid_map", "gid_map"):
                ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
                Path(f"/proc/{pid}", name).write_text("".join(f"{i} {i} {n}\n" for i, _, n in ranges))
            go.sendall(b".")

    def _spawn(self, launch: jail.Launch, descriptors: list[int], log: IO[bytes]) -> None:
        self._owned.append(
            subprocess.Popen(
                launch.command,
                env=launch.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the host to handle
            )
        )


def _stop(control: socket.socket, owned: list[subprocess.Popen[bytes]], owner: int) -> None:
    """The server exits when its socket closes. (`--die-with-parent` would tie it to one thread.)"""
    if os.getpid() != owner:
        return
    with control, contextlib.suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)
    for process in owned:
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
