"""One namespace in a sandbox, driven from outside. It keeps the limits on time, output and tool calls."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolshed.errors import BadCall, ToolFault
from toolshed.sandbox.launcher import SERVER_TIMEOUT_S, Sandbox
from toolshed.sandbox.protocol import MAX_FILES, Command
from toolshed.sandbox.sandboxes import Sandboxes
from toolshed.values import safe as wire

_GRACE_S = 1.0  # for interrupted code to say where it was, and so to keep its namespace

#: Serves a call from inside: (dotted path, args, kwargs) -> value.
Serve = Callable[[tuple[str, ...], tuple[Any, ...], dict[str, Any]], Any]


class CallFailed(Exception):
    """Raised by a `Serve` for an error that the code may catch, as a `RuntimeError`."""


@dataclass
class Run:
    """What came of one request. `error` is empty unless the code raised or hit a limit."""

    value: Any = None
    stdout: str = ""
    stderr: str = ""
    error: str = ""

    def triple(self) -> tuple[Any, str, str]:
        """(result, stdout, stderr), with the error at the end of stderr."""
        gap = "\n" if self.error and self.stderr and not self.stderr.endswith("\n") else ""
        return self.value, self.stdout, self.stderr + gap + self.error


@dataclass
class _Progress:
    deadline: float
    serve: Serve
    output: tuple[bytearray, bytearray] = field(default_factory=lambda: (bytearray(), bytearray()))
    calls: int = 0
    halted: str = ""  # why the code was told to stop
    fault: ToolFault | None = None


class _Peer:
    """The host's ends of an interpreter's channel, stdout and stderr."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.channel, theirs = socket.socketpair()
        self.reader = wire.Reader(self.channel)
        pipes = (os.pipe(), os.pipe())
        self.streams = [open(read, "rb", buffering=0) for read, _ in pipes]  # noqa: SIM115
        try:
            sandbox.send(Command.OPEN, [theirs.fileno(), *(write for _, write in pipes)])
        finally:
            theirs.close()
            for read, write in pipes:
                os.set_blocking(read, False)
                os.close(write)
        self.channel.settimeout(SERVER_TIMEOUT_S)

    def close(self) -> None:
        self.channel.close()
        for end in self.streams:
            end.close()


class Kernel:
    """A namespace that lasts until `reset`, or until its process has to be killed."""

    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes, self._limits, self._confined = sandboxes, sandboxes.limits, sandboxes.confined
        self._sandbox: Sandbox | None = None
        self._peer: _Peer | None = None
        self.lock = threading.RLock()  # for the owner to hold around a run

    @property
    def is_open(self) -> bool:
        return self._peer is not None

    def start(self) -> Sandbox:
        """Start the sandbox unless it runs, or raise `StartError`."""
        if self._sandbox is None or not self._sandbox.alive:
            self._sandbox = self._sandboxes.new()
        return self._sandbox

    def run(self, request: Mapping[str, Any], serve: Serve) -> Run:
        """Send a request and serve its tool calls. A fault of a tool or of the sandbox raises `ToolFault`."""
        try:
            message = wire.encode(request)
        except wire.WireError as error:
            raise BadCall(f"The code and its variables cannot be sent to the sandbox. {error}") from None
        try:
            peer = self._peer or self._open()
            peer.sandbox.send(Command.RESUME)
            progress = _Progress(time.monotonic() + self._limits.timeout, serve)
            run = self._execute(peer, message, progress)
        except BaseException:  # also Ctrl-C: leave nothing running
            self.close()
            raise
        if progress.fault:
            raise progress.fault
        run.stdout, run.stderr = (bytes(output).decode(errors="replace") for output in progress.output)
        if progress.halted:
            run.value, run.error = None, f"{run.error.rstrip()}\n{progress.halted}".lstrip()
        return run

    def reset(self) -> None:
        """End the namespace, with its processes and files."""
        with contextlib.suppress(ToolFault):  # the next run then starts another sandbox
            self._end(Command.KILL)

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()
        self.reset()

    def _open(self) -> _Peer:
        peer = self._peer = _Peer(self.start())
        try:
            while not peer.reader.read():  # no code has run yet, so a failure is not the code's
                pass
        except (EOFError, OSError):
            message = (peer.streams[1].read(4096) or b"no message").decode(errors="replace")
            raise ToolFault(f"The sandbox could not start an interpreter: {message}") from None
        return peer

    def _end(self, command: Command) -> dict[str, Any]:
        peer, self._peer = self._peer, None
        if peer is None:
            return {}
        with contextlib.closing(peer):
            return peer.sandbox.end(command)

    def _execute(self, peer: _Peer, request: list[wire.Buffer], progress: _Progress) -> Run:
        try:
            self._send(peer, request, progress)
            done = self._wait(peer, progress)
        except TimeoutError:
            progress.halted = progress.halted or self._too_slow()
            self._end(Command.KILL)
            return Run()
        except wire.WireError as error:
            self._end(Command.KILL)
            return Run(error=f"ValueError: The code sent something that cannot be accepted. {error}")
        except (EOFError, ConnectionError):
            self._drain(peer, progress)
            return Run(error=self._cause_of_death(self._end(Command.COLLECT)))
        self._drain(peer, progress)
        peer.sandbox.send(Command.PAUSE)  # its threads get no time between runs
        if done.get("failed"):
            text = done["done"] if isinstance(done["done"], str) else ""
            return Run(error=text[:16_384].rstrip() or ("" if progress.halted else "The code was stopped."))
        return Run(done["done"])

    def _wait(self, peer: _Peer, progress: _Progress) -> dict[str, Any]:
        with selectors.DefaultSelector() as selector:
            selector.register(peer.channel, selectors.EVENT_READ)
            for index, stream in enumerate(peer.streams):
                selector.register(stream, selectors.EVENT_READ, index)
            while True:
                if time.monotonic() >= progress.deadline:
                    if progress.halted:
                        raise TimeoutError
                    self._halt(peer, progress, self._too_slow())
                for key, _ in selector.select(progress.deadline - time.monotonic()):
                    if key.fileobj is not peer.channel:
                        if self._read_output(peer, key.data, progress) == b"":
                            selector.unregister(key.fileobj)
                        continue
                    for message in peer.reader.read():
                        if isinstance(message, dict) and "done" in message:
                            return message
                        self._send(peer, self._answer(peer, message, progress), progress)

    def _send(self, peer: _Peer, message: list[wire.Buffer], progress: _Progress) -> None:
        for chunk in message:
            peer.channel.settimeout(max(progress.deadline - time.monotonic(), 0.05))
            wire.send(peer.channel, [chunk])

    def _answer(self, peer: _Peer, message: Any, progress: _Progress) -> list[wire.Buffer]:
        match message:
            case {"call": tuple(path), "args": tuple(args), "kwargs": dict(kwargs)} if all(
                type(name) is str for name in (*path, *kwargs)
            ):
                progress.calls += 1
            case _:
                raise wire.WireError("It is neither a result nor a call.")
        if progress.calls > (most := self._limits.max_tool_calls):
            self._halt(peer, progress, f"RuntimeError: The code went past its limit of {most} tool calls.")
        if progress.halted:
            return wire.encode({"stop": True})
        peer.sandbox.send(Command.PAUSE)  # the clock stops, so its threads must too
        began = time.monotonic()
        try:
            return wire.encode({"value": progress.serve(path, args, kwargs)})
        except (BadCall, wire.WireError) as error:
            return wire.encode({"error": "ValueError", "text": str(error)})
        except CallFailed as error:
            return wire.encode({"error": "RuntimeError", "text": str(error)})
        except ToolFault as fault:  # the code is not told why, and nothing that it does next counts
            progress.fault, progress.halted = fault, "fault"
            return wire.encode({"stop": True})
        finally:
            now = time.monotonic()
            progress.deadline = now + _GRACE_S if progress.fault else progress.deadline + now - began
            peer.sandbox.send(Command.RESUME)

    def _read_output(self, peer: _Peer, index: int, progress: _Progress) -> bytes | None:
        """Read what waits on stdout or stderr: None if nothing does, and b"" if it is closed."""
        piece: bytes | None = peer.streams[index].read(65536)
        room = self._limits.max_output - sum(map(len, progress.output))
        progress.output[index].extend((piece or b"")[:room])
        if piece and len(piece) > room:
            most = self._limits.max_output
            self._halt(
                peer,
                progress,
                f"RuntimeError: The code went past its limit of {most:,} bytes of output.",
            )
        return piece

    def _drain(self, peer: _Peer, progress: _Progress) -> None:
        for index in (0, 1):
            for _ in range(16):  # a full pipe, but not the endless stream of a thread that is left
                if not self._read_output(peer, index, progress):
                    break

    def _halt(self, peer: _Peer, progress: _Progress, reason: str) -> None:
        if not progress.halted:
            progress.halted, progress.deadline = reason, time.monotonic() + _GRACE_S
            peer.sandbox.send(Command.INTERRUPT)

    def _too_slow(self) -> str:
        return f"TimeoutError: The code went past its limit of {self._limits.timeout:g} s."

    def _cause_of_death(self, report: dict[str, Any]) -> str:
        status, limits = report["status"], self._limits
        if report["tmp_overflowed"]:
            return f"OSError: The sandbox's /tmp holds only {limits.tmp_mb} MB and {MAX_FILES:,} files."
        if status == -signal.SIGKILL and self._confined and not limits.child_processes:
            raise ToolFault("The code's process was killed from outside, probably for lack of memory.")
        if status is None:
            return "RuntimeError: The code closed its connection to the host."
        how = f"with exit status {status}" if status >= 0 else f"on a signal ({signal.strsignal(-status)})"
        return (
            f"RuntimeError: The code's process ended {how}. Its memory is limited to {limits.memory_mb} MB."
        )
