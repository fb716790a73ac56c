"""Runs code inside the sandbox. Nothing here guards anything: the code could rewrite all of it."""

from __future__ import annotations

import ast
import errno
import functools
import importlib
import linecache
import os
import signal
import site
import socket
import sys
import threading
import traceback
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.random
from PIL import ImageDraw  # noqa: F401  (imported once for all forks, as code often draws)

from toolshed.sandbox.notebook import Notebook
from toolshed.sandbox.protocol import MAX_FILES, MODULES
from toolshed.values import safe as wire

_MODULES = {name: importlib.import_module(module) for name, module in MODULES.items()}
_ERRORS = {"ValueError": ValueError, "TypeError": TypeError}


class Stopped(BaseException):
    """The host has ended this call."""


class _Proxy:
    """`toolkit`, or one of its tools or methods."""

    def __init__(self, call_host: Callable[..., Any], *path: str) -> None:
        self._call_host, self._path = call_host, path

    def __getattr__(self, name: str) -> _Proxy:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Proxy(self._call_host, *self._path, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_host(self._path, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<{'.'.join(self._path)}>"


class Interpreter:
    def __init__(self, channel: socket.socket, limits: types.SimpleNamespace, confined: bool) -> None:
        self._channel, self._reader = channel, wire.Reader(channel)
        self._limits, self._confined = limits, confined
        self._pid, self._runs = os.getpid(), 0
        self._interruptible = False
        self._channel_lock = threading.Lock()
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        self._presets: dict[str, Any] = {**_MODULES, "toolkit": _Proxy(self._call_host, "toolkit")}
        self._names = vars(module)
        self._names.update(self._presets)

    @functools.cached_property
    def _notebook(self) -> Notebook:
        return Notebook(self._names)

    def serve(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)
        self._channel_lock.acquire()
        wire.send(self._channel, wire.encode({"ready": True}))
        while True:
            request = self._receive()
            self._names.update(request.get("values", {}))
            for name in request.get("functions", ()):
                self._names[name] = functools.partial(self._call_host, ("function", name))
            try:
                for name, module in request.get("modules", {}).items():
                    self._names[name] = importlib.import_module(module)
                reply = wire.encode({"done": self._handle(request), "failed": False}, _shown)
            except BaseException as error:
                reply = wire.encode({"done": self._describe(error), "failed": True})
            if os.getpid() != self._pid:  # the code forked, and this is the copy
                os._exit(0)
            wire.send(self._channel, reply)
            del request, reply  # or an idle kernel would keep the images in them

    def _handle(self, request: dict[str, Any]) -> Any:
        if "image" in request:
            return self._notebook.add_image(request["image"])
        if "report" in request:
            return self._notebook.report()
        if "code" not in request:
            return {name: _portable(value) for name, value in self._names.items() if self._own(name)}
        self._channel_lock.release()
        try:
            try:
                self._interruptible = True
                if "cell" not in request:
                    return self._run(request["code"], request["mode"])
                value = None
                with self._notebook.cell(request["code"]):
                    value = self._run(request["code"], request["mode"], is_cell=True)
                return value
            finally:
                self._interruptible = False
        finally:  # apart, since the one interrupt of a run may also come inside the block above
            self._channel_lock.acquire()
            for stream in (sys.stdout, sys.stderr):
                getattr(stream, "flush", int)()

    def _own(self, name: str) -> bool:
        return not name.startswith("__") and self._presets.get(name, self) is not self._names[name]

    def _run(self, code: str, mode: str, is_cell: bool = False) -> Any:
        self._runs += 1
        file = "<code>" if self._runs == 1 else f"<code {self._runs}>"
        linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
        if mode == "eval":
            return eval(compile(code.strip(), file, "eval", dont_inherit=True), self._names)
        tree = ast.parse(code, file)
        last = tree.body[-1] if tree.body else None
        assigns = any(
            isinstance(node, ast.Name) and node.id == "result" and isinstance(node.ctx, ast.Store)
            for node in ast.walk(tree)
        )
        try:
            if isinstance(last, ast.Expr) and not assigns:
                tree.body.pop()
                exec(compile(tree, file, "exec", dont_inherit=True), self._names)
                value = eval(
                    compile(ast.Expression(last.value), file, "eval", dont_inherit=True), self._names
                )
                if value is not None or not tree.body:
                    return value
            else:
                exec(compile(tree, file, "exec", dont_inherit=True), self._names)
        except SystemExit as stop:
            if stop.code:
                raise
        return self._names.get("result") if assigns or not is_cell else None  # not an earlier cell's

    def _call_host(self, path: tuple[str, ...], /, *args: Any, **kwargs: Any) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("A child process cannot call tools; call them from the main one.")
        request = wire.encode({"call": path, "args": args, "kwargs": kwargs})
        main = threading.current_thread() is threading.main_thread()
        with self._channel_lock:
            if main:  # an interrupt now would leave half a message behind
                self._interruptible = False
            try:
                wire.send(self._channel, request)
                reply = self._receive()
            finally:
                if main:
                    self._interruptible = True
        if "stop" in reply:
            raise Stopped
        if "error" in reply:
            raise _ERRORS.get(reply["error"], RuntimeError)(reply["text"])
        return reply["value"]

    def _receive(self) -> Any:
        while not (messages := self._reader.read()):
            pass
        return messages[0]

    def _interrupt(self, *_: object) -> None:
        if self._interruptible:
            raise Stopped

    def _describe(self, error: BaseException) -> str:
        """The traceback of the code's own lines, and the limit that lies behind the error, if one does."""
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith("<code")]
        traceback.clear_frames(error.__traceback__)
        lines = ["Traceback (most recent call last):\n", *traceback.format_list(frames[-8:])] * bool(frames)
        if isinstance(error, wire.WireError):
            lines.append(f"ValueError: {error}\n")
        elif not isinstance(error, Stopped):
            lines += [line[:2000].rstrip("\n") + "\n" for line in traceback.format_exception_only(error)]
        return "".join(lines) + self._advice(error)

    def _advice(self, error: BaseException) -> str:
        limits, cause = self._limits, getattr(error, "reason", error)  # urllib wraps the OSError
        number = getattr(cause, "errno", None)
        if isinstance(error, MemoryError) or number == errno.ENOMEM:
            return f"The code went past its limit of {limits.memory_mb} MB of memory."
        if isinstance(error, SyntaxError) and "$" in (error.text or ""):
            return "In code, write a variable's name without the '$'."
        if not self._confined:
            return ""
        if isinstance(cause, socket.gaierror) or number == errno.ENETUNREACH:
            return "The sandbox has no network."
        if number == errno.EAGAIN and not limits.child_processes:
            return "The sandbox allows no child processes."
        if number == errno.EAGAIN or error.args == ("can't start new thread",):
            return f"The sandbox allows {limits.max_tasks} threads and processes in all."
        if number in (errno.ENOSPC, errno.EFBIG):
            return f"The sandbox's /tmp holds {limits.tmp_mb} MB and {MAX_FILES:,} files."
        if number in (errno.ENOENT, errno.EROFS, errno.EACCES):
            return "The sandbox sees none of the user's files, and can write only to its own /tmp."
        return "The sandbox forbids this operation." if number == errno.EPERM else ""


def _shown(value: Any) -> str:
    return repr(value)[:2000]


def _portable(value: Any) -> Any:
    try:
        wire.encode({"done": {"": value}}, _shown)
    except wire.WireError as error:
        return f"<{type(value).__name__}: {error}>"
    return value


def serve(channel: socket.socket, limits: types.SimpleNamespace, confined: bool) -> None:
    """Answer the host's requests until it closes the channel."""
    np.random.seed()  # every fork would otherwise draw the same numbers
    site.setquit()
    Interpreter(channel, limits, confined).serve()
