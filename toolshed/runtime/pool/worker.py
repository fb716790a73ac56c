"""The Ray actor that holds one tool instance, in the tool's own environment."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import pickle
import socket
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolshed._util.fingerprints import tool_fingerprints
from toolshed._util.host.cuda import unusable_card
from toolshed._util.log_context import labelled
from toolshed._version import __version__
from toolshed.errors import ToolFault, ToolshedError
from toolshed.runtime.cluster.raylet import exit_with_raylet
from toolshed.runtime.config import PROTOCOL
from toolshed.runtime.pool.disk_cache import DiskCache
from toolshed.runtime.pool.usage import UsageMeter
from toolshed.runtime.transport.messages import Answer, Blob, Broken, Call, Fault, Loaded, RunResponse, Usage
from toolshed.runtime.transport.payloads import pack_result
from toolshed.runtime.transport.refs import BufferLost, fetch
from toolshed.runtime.transport.to_worker import WorkerEndpoint
from toolshed.sdk import identity
from toolshed.sdk.base import BaseTool
from toolshed.sdk.batching import kept_seconds, run_together
from toolshed.sdk.invoke import breaks_worker, invoke, is_out_of_memory
from toolshed.sdk.schema import describe
from toolshed.sdk.sessions import SessionStore
from toolshed.sdk.spec import CLOSE_SESSION, SESSION, schema_hash
from toolshed.sdk.tool_args import checked_args
from toolshed.tool_manifest import get_tool_class
from toolshed.tool_result import ToolResult
from toolshed.values.lazy_images import decode_lazily
from toolshed.values.trusted import Buffer, decode, digest, encode, hash_bytes

CACHEABLE = ("ok", "no_result")


@dataclass(frozen=True)
class ToolSource:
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


class Worker(WorkerEndpoint):
    _tool: BaseTool
    _sessions: SessionStore
    _meter: UsageMeter
    _args: dict[str, Any]
    _contents: dict[str, str]
    _stamps: str

    def __init__(self) -> None:
        super().__init__()
        exit_with_raylet()
        self._disk: DiskCache | None = None
        self._fingerprint = ""
        self._keeps_encodings = False  # if so, most calls never read their image's pixels

    def load(self, source: ToolSource, index: int = 0) -> Loaded | Broken:
        gc.disable()  # or a quarter of the time to import PyTorch would go to searching its objects
        try:
            return self._load(source, index)
        finally:
            gc.enable()

    def _load(self, source: ToolSource, index: int) -> Loaded | Broken:
        with contextlib.suppress(OSError):  # a node need not have the driver's folder
            os.chdir(source.cwd)
        sys.path += [entry for entry in source.sys_path if entry not in sys.path]
        try:
            if source.pickled_class is not None:
                tool_class = pickle.loads(source.pickled_class)
            else:
                tool_class = get_tool_class(source.name, import_path=source.import_path)
            args = checked_args(tool_class, decode(*source.args), f"tools.{source.name}.args")
            stamps_before = identity.stamps(tool_class, args)  # the files may change while they are read
            self._tool = tool_class(**args)
            self._tool.actor_index = index
            torch = sys.modules.get("torch")  # a tool of the user's would fall back to the CPU without a word
            if torch and args.get("device") != "cpu" and (problem := unusable_card(torch)):
                return Broken(f"{problem} To run the tool on the CPU, give it no GPU.")
            spec = describe(self._tool)
            self._keeps_encodings = bool(spec.keeps)
            version = str(self._tool.version)
            fingerprints = tool_fingerprints(tool_class, args)
            self._args, self._stamps = args, identity.stamps(tool_class, args)
            self._contents = identity.contents(tool_class, args, fingerprints)
            self._contents |= {"version": version, "schemas": schema_hash(spec.openai_schemas())}
            settings = {name: digest(args[name]) for name in sorted(args)}
            made_of = repr((sorted(self._contents.items()), source.import_path, settings, source.environment))
            revision = f"{self._contents['schemas']}-{hash_bytes(made_of.encode())[:12]}"
            code = source.pickled_class, sorted(fingerprints.items()), stamps_before, self._stamps
            self._fingerprint = digest(
                (__version__, PROTOCOL, version, code, _settings(args), source.environment, repr(spec))
            )
            self._sessions, self._meter = SessionStore(self._tool), UsageMeter(spec.has_sessions)
            if source.cache_dir:
                self._disk = DiskCache(Path(source.cache_dir) / source.name, source.cache_dir_bytes)
        except ToolshedError as error:  # it names the cause and the fix
            return Broken(f"{type(error).__name__}: {error}")
        except (Exception, SystemExit):
            return Broken(traceback.format_exc())
        return Loaded(
            spec, version, fingerprints, os.getpid(), socket.gethostname(), revision, self._contents
        )

    def changes(self) -> list[str]:
        """What has changed on disk since the tool was loaded."""
        kind = type(self._tool)
        now = identity.contents(kind, self._args, tool_fingerprints(kind, self._args))
        touched = ["files"] if identity.stamps(kind, self._args) != self._stamps else []
        return identity.differences(self._contents, now) + touched

    def run(self, calls: list[Call]) -> RunResponse | Broken:
        started, kept_before = time.perf_counter(), kept_seconds(self._tool)
        answers: dict[int, Answer] = {}
        arguments: dict[int, dict[str, Any]] = {}
        fetched: dict[str, memoryview] = {}

        def fetch_once(ref: Any) -> memoryview:  # a batch's calls often share their image
            if ref.hex() not in fetched:
                fetched[ref.hex()] = _fetch(ref)
            return fetched[ref.hex()]

        def compute(index: int) -> None:
            call = calls[index]
            with labelled(call.label):
                if call.episode:
                    result = self._run_in_session(call, arguments[index])
                else:
                    result = invoke(self._tool, call.method, arguments[index])
            answers[index] = self._answer(call, result, may_change=len(arguments) > 1)

        try:
            for index, call in enumerate(calls):
                if call.key and self._disk and (entry := self._disk.get(self._result_key(call))):
                    outcome, body, buffers = entry
                    answers[index] = Answer(outcome, body, self._blobs(call, buffers), from_disk=True)
                    continue
                try:
                    arguments[index] = _load_arguments(call, fetch_once, self._keeps_encodings)
                except _InputLost as lost:
                    answers[index] = Answer("lost", lost.args)
                except (ImportError, AttributeError, pickle.UnpicklingError) as error:
                    text = f"An argument does not load in the tool's environment: {error!r}"
                    # A model does not choose the context, so it must not be blamed for it.
                    outcome = "fault" if call.episode and SESSION in call.arguments else "bad_call"
                    answers[index] = self._answer(call, ToolResult(text=text, outcome=outcome))
            if len(arguments) == 1:
                compute(*arguments)
            else:
                run_together(
                    self._tool, [functools.partial(compute, each) for each in arguments], breaks_worker
                )
        except Exception as error:
            return Broken(f"{type(error).__name__}: {error}", is_out_of_memory(error))
        in_order = [answers[index] for index in range(len(calls))]
        kept_s = kept_seconds(self._tool) - kept_before
        return RunResponse(in_order, time.perf_counter() - started, self.usage(), kept_s)

    def usage(self) -> Usage | None:
        return self._meter.take()

    def stats(self) -> bytes:
        return pickle.dumps(encode(self._tool.get_stats()))

    def _run_in_session(self, call: Call, arguments: dict[str, Any]) -> ToolResult:
        """Until a session is open, the pool puts the episode's context in the place of `_session`."""
        growth, before = self._meter.growth, self._meter.resident_bytes()
        try:
            if call.method == CLOSE_SESSION:
                growth.pop(call.episode, None)
                return ToolResult(self._sessions.close(call.episode), text="")
            if SESSION in arguments:
                self._sessions.open(call.episode, arguments[SESSION])
        except ToolFault as fault:
            if breaks_worker(fault):
                raise
            result = ToolResult(text=str(fault), outcome="fault")
            result.side_effects = False
            return result
        result = invoke(self._tool, call.method, arguments | {SESSION: self._sessions[call.episode]})
        growth[call.episode] = growth.get(call.episode, 0) + self._meter.resident_bytes() - before
        return result

    def _result_key(self, call: Call) -> str:
        return hash_bytes(self._fingerprint.encode(), call.key.encode())

    def _answer(self, call: Call, result: ToolResult, may_change: bool = False) -> Answer:
        """With `may_change`, the tool runs again before the result is sent, and may reuse its arrays."""
        blameless = result.side_effects is not None
        if result.outcome == "fault":
            return Answer("fault", Fault(str(result.text), result.side_effects), blameless=blameless)
        try:
            body, buffers = pack_result(result)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            return self._answer(call, ToolResult(text=f"The result cannot be sent: {error}", is_error=True))
        if call.key and self._disk and result.outcome in CACHEABLE:
            self._disk.put(self._result_key(call), result.outcome, body, buffers)
        blobs = self._blobs(call, buffers, may_change) if buffers else ()
        return Answer(result.outcome, body, blobs, False, blameless)

    def _blobs(self, call: Call, buffers: list[Buffer], may_change: bool = False) -> tuple[Blob, ...]:
        blobs = []
        for index, buffer in enumerate(buffers):
            # A pure result's buffers are named after its call, so they need no hashing.
            key = f"{self._result_key(call)}.{index}" if call.key else hash_bytes(buffer)
            blobs.append(Blob(key, self.export(call, buffer, may_change), len(buffer)))
        return tuple(blobs)


class _InputLost(Exception):
    """Its argument is the id of a buffer that is gone."""


def _load_arguments(call: Call, fetch: Callable[[Any], memoryview], lazily: bool) -> dict[str, Any]:
    load = decode_lazily if lazily else decode
    return {name: load(data, map(fetch, refs)) for name, (data, refs) in call.arguments.items()}


def _fetch(ref: Any) -> memoryview:
    try:
        return fetch(ref)
    except BufferLost:
        raise _InputLost(ref.hex()) from None


def _settings(args: dict[str, Any]) -> list[tuple[str, Any]]:
    """The arguments, with each path as the file that it means now."""

    def resolved(value: Any) -> Any:
        if isinstance(value, str | Path) and os.path.exists(value):
            return os.path.realpath(value), os.path.getmtime(value) if os.path.isfile(value) else None
        return value

    return [(name, resolved(args[name])) for name in sorted(args)]
