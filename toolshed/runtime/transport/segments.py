"""Shared memory for the largest buffers, between the processes that a local socket joins.

Ray's store spends more on counting references to a point cloud than on copying it. Here the kernel counts:
each holder has the block open under a shared lock, and its writer fills it again once it can lock it alone.
So a buffer outlives its writer, and a killed process leaves nothing behind.
"""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import threading
import time
import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import ray

from toolshed.runtime.transport.messages import Call
from toolshed.runtime.transport.refs import LostRef, put
from toolshed.values.trusted import Buffer

#: Smaller buffers, and those beyond what one process may have written, go to Ray's store, which can spill.
LEAST_BYTES, MOST_BYTES, MOST_BLOCKS = 2**20, 256 * 2**20, 32
_KEPT_S = 2.0  # a free block waits this long for its next use: new pages cost five times the copy
_SPLIT_BYTES = 8 * 2**20  # from here on, a copy is quicker on two threads
_NAME = "toolshed-segment"
_HEADER = 64  # holds the id of the block's present content

#: Set once this client has a local socket to a pool. Until then nobody could read a segment of its own.
has_readers = threading.Event()
_open: weakref.WeakValueDictionary[str, Segment] = weakref.WeakValueDictionary()


class Segment:
    """An open buffer. It pickles as a path, so its sender keeps it until the receiver has unpickled it."""

    def __init__(self, descriptor: int, id: str, size: int) -> None:
        self._descriptor, self._id, self._size = descriptor, id, size
        self.remote_copy: Any = None  # in the object store, once one has been needed
        self._mapping: mmap.mmap | None = None  # kept, so that a worker answers first and unmaps afterwards
        weakref.finalize(self, os.close, descriptor).atexit = False
        _open[id] = self

    def hex(self) -> str:
        return self._id

    def load(self) -> memoryview:
        """The mapping keeps the lock for as long as anything views it."""
        if self._mapping is None:
            self._mapping = mmap.mmap(self._descriptor, _HEADER + self._size, prot=mmap.PROT_READ)
        return memoryview(self._mapping)[_HEADER:]

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_segment, (f"/proc/{os.getpid()}/fd/{self._descriptor}", self._id, self._size)


def _open_segment(path: str, id: str, size: int) -> Segment | LostRef:
    if (segment := _open.get(id)) is not None:
        return segment
    with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
        if _NAME in os.readlink(path):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            undo.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if os.pread(descriptor, len(id), 0) == id.encode():
                undo.pop_all()
                return Segment(descriptor, id, size)
    return LostRef(id)


class _Block:
    def __init__(self, size: int) -> None:
        self.size, self.used_at = size, 0.0
        self.descriptor = os.memfd_create(_NAME)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        os.posix_fallocate(self.descriptor, 0, _HEADER + size)  # or a lack of memory would be a SIGBUS
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        self.bytes = np.frombuffer(mmap.mmap(self.descriptor, _HEADER + size, flags), np.uint8)

    def is_free(self) -> bool:
        """Whether no process has it open. If so, its old content can no longer be opened."""
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self.bytes[:_HEADER] = 0
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        return True


class _Writer:
    """This process's blocks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks: list[_Block] = []
        self._sweeping = False
        self._second_thread = ThreadPoolExecutor(1, "toolshed-copy")

    def share(self, buffer: Buffer) -> Segment | None:
        id = os.urandom(16).hex()
        with self._lock:
            block = self._block_for(len(buffer))
            if block is None:
                return None
            block.used_at = time.monotonic()
            # A lock belongs to one opening of a file, so the holders get another than the writer's.
            descriptor = os.open(f"/proc/self/fd/{block.descriptor}", os.O_RDONLY)
            segment = Segment(descriptor, id, len(buffer))
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        self._copy(np.frombuffer(buffer, np.uint8), block.bytes[_HEADER : _HEADER + len(buffer)])
        block.bytes[: len(id)] = np.frombuffer(id.encode(), np.uint8)
        return segment

    def _copy(self, source: np.ndarray[Any, Any], target: np.ndarray[Any, Any]) -> None:
        if len(source) < _SPLIT_BYTES:
            np.copyto(target, source)
            return
        half = len(source) // 2
        other = self._second_thread.submit(np.copyto, target[:half], source[:half])
        np.copyto(target[half:], source[half:])
        other.result()

    def _block_for(self, size: int) -> _Block | None:
        for block in self._blocks:
            if size <= block.size <= 2 * size and block.is_free():
                return block
        if len(self._blocks) >= MOST_BLOCKS or size + sum(block.size for block in self._blocks) > MOST_BYTES:
            return None
        self._blocks.append(_Block(size))
        if not self._sweeping:
            self._sweeping = True
            threading.Thread(target=self._sweep, name="toolshed-segments", daemon=True).start()
        return self._blocks[-1]

    def _sweep(self) -> None:
        while True:
            time.sleep(_KEPT_S)
            with self._lock:
                lately = time.monotonic() - _KEPT_S
                self._blocks = [each for each in self._blocks if each.used_at > lately or not each.is_free()]


_writer = _Writer()
os.register_at_fork(after_in_child=lambda: globals().update(_writer=_Writer()))


def write_for_many_clients() -> None:
    """Make room for a training step's images, since a server writes those of all its clients."""
    global MOST_BYTES, MOST_BLOCKS
    MOST_BYTES, MOST_BLOCKS = 512 * 2**20, 192


def share(buffer: Buffer) -> Segment | None:
    """A copy of a buffer in shared memory, or None if Ray's store should have it."""
    if len(buffer) >= LEAST_BYTES:
        with contextlib.suppress(OSError):  # out of descriptors or memory
            return _writer.share(buffer)
    return None


def share_or_put(buffer: Buffer) -> Any:
    """A reference to a copy of a client's buffer: a segment, if a pool on this machine could read one."""
    return (share(buffer) if has_readers.is_set() else None) or put(buffer)


def are_all_segments(refs: Iterable[Any]) -> bool:
    return {*map(type, refs)} <= {Segment}


def remote_ref(ref: Any) -> Any:
    """A reference that holds on any machine. A segment is copied to the object store, once."""
    if type(ref) is not Segment:
        return ref
    try:
        ref.remote_copy = ref.remote_copy or put(ref.load())
    except (ray.exceptions.RayError, MemoryError, OSError):
        return LostRef(ref.hex())
    return ref.remote_copy


def for_remote_peer(call: Call) -> Call:
    """The call with no segment in its arguments, and asking for none in its result."""
    arguments = {name: (data, tuple(map(remote_ref, refs))) for name, (data, refs) in call.arguments.items()}
    return call._replace(arguments=arguments, shared_memory=False)
