"""Settings of glibc's allocator. By default it returns a freed buffer's pages, and fetches them again."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import sys
from collections.abc import Iterator

#: For workers and servers, so that one call's images use the memory of the last one's. These are the highest
#: values to which glibc would adjust itself.
KEEP_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20)}
#: For models on a CPU, whose tensors are larger still. It saves a twelfth of their time.
KEEP_TENSORS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
#: For several models in one process. With a heap each, every thread would keep the most that it ever used.
ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}

_OPTIONS = {  # from malloc.h
    "MALLOC_TRIM_THRESHOLD_": -1,
    "MALLOC_MMAP_THRESHOLD_": -3,
    "MALLOC_MMAP_MAX_": -4,
    "MALLOC_ARENA_MAX": -8,
}
_USUAL = KEEP_BUFFERS | {"MALLOC_MMAP_MAX_": "65536"}
#: glibc maps a buffer above the threshold only if no gap in the heap takes it, and unmaps it once freed.
_FIXED_HEAP = {"MALLOC_MMAP_MAX_": "65536", "MALLOC_MMAP_THRESHOLD_": str(256 * 2**10)}
_NO_SMALL_CACHES = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
_RESTARTED = "_TOOLSHED_RESTARTED"


def restart_without_small_caches() -> None:
    """Run this process again from its start, without glibc's caches of small buffers; then it returns.

    A cached buffer counts as in use, so the gaps on its two sides never join, and large buffers must go
    elsewhere. Aligning a tensor leaves such a scrap beside it (glibc's bug 30723). Only a variable that glibc
    reads at the start turns the caches off. A user's own value of it stays, and children do not get ours.
    """
    if os.environ.pop(_RESTARTED, None):
        os.environ.pop("GLIBC_TUNABLES", None)
    elif platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        variables = os.environ | {"GLIBC_TUNABLES": _NO_SMALL_CACHES, _RESTARTED: "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)


@contextlib.contextmanager
def keeping_tensors() -> Iterator[None]:
    """`KEEP_TENSORS` and `ONE_HEAP` for this process, which has read its environment already.

    `ONE_HEAP` lasts beyond the block, since glibc fixes that number once.
    """
    _set(KEEP_TENSORS | ONE_HEAP)
    try:
        yield
    finally:
        _set(_USUAL)


def limit_heap_growth(size: int) -> None:
    """Within `keeping_tensors`, let the heap grow by `size` bytes, and borrow the buffers that do not fit.

    Otherwise each tensor that finds no gap extends the heap for good, so that a long run creeps upwards.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        # This reserves addresses. They take no memory until a buffer is written there.
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(size))))
    _set(_FIXED_HEAP)


def return_free_memory() -> None:
    """Give the system the pages that the allocator has kept for later use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _set(variables: dict[str, str]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for name, value in variables.items():
            ctypes.CDLL(None).mallopt(_OPTIONS[name], int(value))
