"""The Ray actor that holds one tool instance, in the tool's own environment."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import pickle
import socket
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from toolshed import __version__
from toolshed.errors import ToolshedError
from toolshed.runtime.pool.disk_cache import DiskCache
from toolshed.runtime.transport.local_socket import Line
from toolshed.runtime.transport.messages import Arguments, Blob, Done, Status
from toolshed.runtime.transport.payloads import fetch, pack_result, storable
from toolshed.runtime.transport.segments import Segment, share
from toolshed.sdk.base import BaseTool
from toolshed.sdk.batching import run_together
from toolshed.sdk.invoke import breaks_worker, invoke, is_out_of_memory
from toolshed.sdk.schema import describe
from toolshed.sdk.spec import ToolSpec
from toolshed.tool_manifest import get_tool_class
from toolshed.tool_result import ToolResult
from toolshed.values.trusted import Buffer, decode, digest, encode, hash_bytes

CACHEABLE = ("ok", "no_result")

#: A method, a key if it is pure, arguments, and whether its caller takes segments.
Order = tuple[str, str | None, Arguments, bool]
#: A status, its body, the body's large buffers, and whether the disk cache had it.
_Made = tuple[Status, Any, list[Buffer], bool]


@dataclass(frozen=True)
class Recipe:
    """How to build a tool, wherever its worker lands."""

    name: str
    import_path: str
    args: tuple[bytes, list[bytes]]  # encoded, so that only the worker opens them
    pickled_class: bytes | None  # for a class that the main script or a notebook defines
    environment: str  # what else sets the workers of two toolkits apart
    cwd: str
    sys_path: list[str]
    cache_dir: str | None
    cache_dir_bytes: float


@dataclass(frozen=True)
class Loaded:
    spec: ToolSpec
    version: str
    fingerprint: str  # all that a result depends on, other than its call
    pid: int
    node: str


@dataclass(frozen=True)
class Broken:
    """The tool could not load, or memory or the device failed. The worker is of no more use."""

    cause: str
    out_of_memory: bool = False


class Worker:
    _tool: BaseTool
    _line: Line | None = None

    def __init__(self) -> None:
        self._disk: DiskCache | None = None
        self._fingerprint = ""
        self._waiting: list[Buffer] = []
        self._lent: list[Segment] = []  # until the pool's next run or ping shows that it holds them

    def load(self, recipe: Recipe) -> Loaded | Broken:
        with contextlib.suppress(OSError):  # a node need not have the driver's folder
            os.chdir(recipe.cwd)
        sys.path += [entry for entry in recipe.sys_path if entry not in sys.path]
        try:
            if recipe.pickled_class is not None:
                tool_class = pickle.loads(recipe.pickled_class)
            else:
                tool_class = get_tool_class(recipe.name, import_path=recipe.import_path)
            args = decode(*recipe.args)
            self._tool = tool_class(**args)
            spec = describe(self._tool)
            version = str(self._tool.version)
            code = recipe.pickled_class or _source(tool_class)
            self._fingerprint = digest(
                (__version__, version, code, _settings(args), recipe.environment, repr(spec))
            )
            if recipe.cache_dir:
                self._disk = DiskCache(Path(recipe.cache_dir) / recipe.name, recipe.cache_dir_bytes)
        except ToolshedError as error:  # it names the cause and the fix
            return Broken(f"{type(error).__name__}: {error}")
        except (Exception, SystemExit):
            return Broken(traceback.format_exc())
        return Loaded(spec, version, self._fingerprint, os.getpid(), socket.gethostname())

    def dial(self, address: str) -> bool:
        self._line = Line.dial(address)
        return self._line is not None

    def attend(self) -> None:
        """Take calls of the other methods from the shortcut."""
        assert self._line is not None
        self._line.answer_until_dismissed(lambda method, *args: getattr(self, method)(*args))

    def run(self, calls: list[Order], expected: int) -> Any:
        """Run calls. Only pure calls come together.

        Of the large buffers that are not segments, the `expected` number follow the answers as return values
        of their own, so that the pool owns them and they outlive this worker. Any more wait for `take`.
        """
        answers = self._run(calls)
        return self.take(expected, answers) if expected else answers

    def take(self, count: int, first: Any = None) -> tuple[Any, ...]:
        buffers, self._waiting = self._waiting[:count], self._waiting[count:]
        return first, *map(storable, buffers), *[None] * (count - len(buffers))

    def _run(self, calls: list[Order]) -> tuple[list[Done], float] | Broken:
        started = time.perf_counter()
        self._waiting, self._lent = [], []
        done: dict[int, tuple[Done, list[Buffer]]] = {}
        opened: dict[int, dict[str, Any]] = {}

        def answer(index: int) -> None:
            method, key, _, near = calls[index]
            made = self._finish(key, invoke(self._tool, method, opened[index]))
            done[index] = self._done(key, made, near, copy=len(opened) > 1)

        try:
            for index, (_, key, arguments, near) in enumerate(calls):
                if key and self._disk and (entry := self._disk.get(self._result_key(key))):
                    done[index] = self._done(key, (*entry, True), near)
                    continue
                try:
                    opened[index] = _open(arguments)
                except _Lost as lost:
                    done[index] = ("lost", lost.args, [], False), []
                except (ImportError, AttributeError, pickle.UnpicklingError) as error:
                    text = f"An argument does not load in the tool's environment: {error!r}"
                    done[index] = self._done(
                        None, self._finish(None, ToolResult(text=text, outcome="bad_call")), near
                    )
            steps = [functools.partial(answer, index) for index in opened]
            if len(steps) == 1:
                steps[0]()
            else:
                run_together(self._tool, steps, breaks_worker)
        except Exception as error:
            return Broken(f"{type(error).__name__}: {error}", is_out_of_memory(error))
        self._waiting = [buffer for index in range(len(calls)) for buffer in done[index][1]]
        return [done[index][0] for index in range(len(calls))], time.perf_counter() - started

    def stats(self) -> bytes:
        return pickle.dumps(encode(self._tool.get_stats()))

    def ping(self) -> None:
        self._lent = []

    def _result_key(self, key: str) -> str:
        return hash_bytes(self._fingerprint.encode(), key.encode())

    def _finish(self, key: str | None, result: ToolResult) -> _Made:
        if result.outcome == "fault":
            return "fault", (str(result.text), result.side_effects), [], False
        try:
            body, buffers = pack_result(result)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            return self._finish(None, ToolResult(text=f"The result cannot be sent: {error}", is_error=True))
        if key and self._disk and result.outcome in CACHEABLE:
            self._disk.put(self._result_key(key), result.outcome, body, buffers)
        return result.outcome, body, buffers, False

    def _done(
        self, key: str | None, made: _Made, near: bool, copy: bool = False
    ) -> tuple[Done, list[Buffer]]:
        """An answer, and its buffers for Ray. Pass `copy` if the tool may write to them before they go."""
        status, body, buffers, from_disk = made
        blobs: list[Blob] = []
        for_ray = []
        for index, buffer in enumerate(buffers):
            if segment := share(buffer) if near else None:
                self._lent.append(segment)
            else:
                for_ray.append(bytes(buffer) if copy else buffer)
            # A pure result's buffers are named after its call, so they need no hashing.
            name = f"{self._result_key(key)}.{index}" if key else hash_bytes(buffer)
            blobs.append((name, segment, len(buffer)))
        return (status, body, blobs, from_disk), for_ray


class _Lost(Exception):
    """The id of an input that is gone from the object store."""


def _open(arguments: Arguments) -> dict[str, Any]:
    return {name: decode(data, map(_fetch, refs)) for name, (data, refs) in arguments.items()}


def _fetch(ref: Any) -> memoryview:
    try:
        return fetch(ref)
    except ray.exceptions.RayError:
        raise _Lost(ref.hex()) from None


def _settings(args: dict[str, Any]) -> list[tuple[str, Any]]:
    """The arguments, with each path as the file that it means now."""

    def meant(value: Any) -> Any:
        if isinstance(value, str | Path) and os.path.exists(value):
            return os.path.realpath(value), os.path.getmtime(value) if os.path.isfile(value) else None
        return value

    return [(name, meant(args[name])) for name in sorted(args)]


def _source(tool_class: type) -> bytes:
    """The file that defines the tool, so that an edit to it outdates the disk cache."""
    try:
        return Path(inspect.getfile(tool_class)).read_bytes()
    except (OSError, TypeError):
        return b""
