"""A sandbox whose first process forks further sandboxes, which share the memory of its imports.

Like `server`, it never sees code or data. It keeps the right to make namespaces, and each fork uses that
to get processes, a /tmp and a user namespace of its own. The fork then gives up every right, and becomes an
ordinary `server`. So one kernel can neither see nor signal another, and each has its own limits.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import socket
from types import SimpleNamespace
from typing import NoReturn

from toolshed.sandbox.notebook import Notebook, release_memory
from toolshed.sandbox.seccomp import Filter
from toolshed.sandbox.server import Server, give_up_root

_NEW_MOUNTS, _NEW_IPC, _NEW_USER, _NEW_PIDS = 0x20000, 0x8000000, 0x10000000, 0x20000000
_NO_SETUID, _NO_DEVICES, _RECURSIVE, _PRIVATE = 0x2, 0x4, 0x4000, 0x40000
_CAPABILITIES_VERSION = 0x20080522
_libc = ctypes.CDLL(None, use_errno=True)


def main(control: int, limits: dict[str, object], confined: bool, preload: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(ImportError):
        _draw_a_plot()
    for module in preload:
        importlib.import_module(module)
    settings, host = SimpleNamespace(**limits), socket.socket(fileno=control)
    allowed_calls = Filter(settings.child_processes) if confined else None
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then clears away the forks that end
    release_memory()
    fillers = _fill_free_slots()  # noqa: F841 - they must live as long as this process
    gc.freeze()  # a fork then copies fewer pages
    host.sendall(b"{}\n")
    while descriptors := socket.recv_fds(host, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as forks_control:
            try:
                if not os.fork():
                    host.close()
                    _become_server(forks_control, settings, allowed_calls)
            except OSError as error:
                _refuse(forks_control, error)


def _draw_a_plot() -> None:
    """Matplotlib loads much only when it first draws, which each kernel would otherwise do for itself."""
    pyplot = importlib.import_module("matplotlib.pyplot")
    notebook = Notebook({})
    with notebook.cell(""):
        pyplot.imshow([[0, 1]])
        pyplot.plot([0, 1])


def _fill_free_slots() -> list[object]:
    """Take up the gaps in Python's heap. A fork would put its objects there, and so copy a page for each."""
    sizes = range(8, 480, 16)  # one for each of the allocator's size classes
    return [bytes(size) for size in sizes for _ in range(1_000_000 // (size + 40))]


def _become_server(control: socket.socket, limits: SimpleNamespace, allowed_calls: Filter | None) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if allowed_calls is not None:
            _separate(limits.tmp_mb)
        Server(control, limits, allowed_calls).serve()
    except (OSError, SystemExit) as error:
        _refuse(control, error)
    finally:
        os._exit(0)


def _separate(tmp_mb: int) -> None:
    _call("unshare", _NEW_MOUNTS | _NEW_IPC | _NEW_PIDS)
    _call("mount", None, b"/", None, ctypes.c_ulong(_RECURSIVE | _PRIVATE), None)
    options = f"size={tmp_mb}m,mode=1777".encode()
    _call("mount", b"tmpfs", b"/tmp", b"tmpfs", ctypes.c_ulong(_NO_SETUID | _NO_DEVICES), options)
    os.chdir("/tmp")
    if os.fork():  # only a child enters the new namespace of processes, as its process 1
        os._exit(0)
    os.setsid()
    give_up_root()
    _call("unshare", _NEW_USER)  # the limit on threads is counted for each user namespace
    _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)())


def _call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")


def _refuse(control: socket.socket, error: BaseException) -> None:
    with contextlib.suppress(OSError):
        control.sendall(json.dumps({"error": str(error)}).encode() + b"\n")
