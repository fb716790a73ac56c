"""A running sandbox, as its host sees it."""

from __future__ import annotations

import contextlib
import json
import os
import select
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

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._control.settimeout(SERVER_TIMEOUT_S)
        self._owned: list[subprocess.Popen[bytes]] = []  # none for a fork, which is not a child of ours
        self._stop = weakref.finalize(self, _stop, self._control, self._owned, os.getpid())

    @classmethod
    def start(
        cls,
        limits: SandboxLimits,
        confined: bool = True,
        share: Sequence[Path] = (),
        preload: Sequence[str] | None = None,
    ) -> Sandbox:
        """Start one, or raise `StartError`. With `preload`, it runs no code itself, and offers `fork`."""
        ours, theirs = socket.socketpair()
        self = cls(ours)
        with tempfile.TemporaryFile() as log:
            try:
                with theirs:
                    if confined:
                        self._start_confined(theirs.fileno(), limits, share, preload, log)
                    else:
                        self._spawn(jail.unconfined(theirs.fileno(), limits, preload), [theirs.fileno()], log)
                self._report()
            except (OSError, ValueError, ToolFault) as error:
                self.close()
                log.seek(0)
                output = log.read().decode(errors="replace").strip().splitlines()
                cause = (output[-1] if output else str(error)).rstrip(".")
                text = _REFUSAL if confined else "The code's interpreter did not start: {cause}."
                raise StartError(text.format(cause=cause)) from None
        return self

    def fork(self) -> Sandbox:
        """A new sandbox that shares this one's imports. Raises `ToolFault` if the system allows none."""
        ours, theirs = socket.socketpair()
        forked = Sandbox(ours)
        with theirs:
            self.send(Command.OPEN, [theirs.fileno()])
        if error := forked._report().get("error"):
            forked.close()
            raise ToolFault(f"The sandbox could not be forked ({error}).")
        return forked

    @property
    def alive(self) -> bool:
        if not self._stop.alive:
            return False
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        return not poller.poll(0)  # the server says nothing unasked, so anything here is its end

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
        self,
        control: int,
        limits: SandboxLimits,
        share: Sequence[Path],
        preload: Sequence[str] | None,
        log: IO[bytes],
    ) -> None:
        if os.getuid() != 0:
            self._spawn(jail.confined(control, limits, share, [], preload), [control], log)
            return
        # Root must become another user inside, which takes a wider map of ids than bubblewrap writes.
        (info, their_info), (go, their_go) = socket.socketpair(), socket.socketpair()
        with info, go:
            with their_info, their_go:
                descriptors = [their_info.fileno(), their_go.fileno()]
                options = ["--info-fd", str(descriptors[0]), "--userns-block-fd", str(descriptors[1])]
                options += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
                self._spawn(
                    jail.confined(control, limits, share, options, preload), [control, *descriptors], log
                )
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
        control.shutdown(socket.SHUT_RDWR if owned else socket.SHUT_WR)
        control.settimeout(5)
        while control.recv(4096):  # a fork cannot be waited for, but its end closes the socket
            pass
    for process in owned:
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
