"""Telling a failure of the machine from a tool's error, by the texts that libraries give their errors.

No such list is complete, so a pool also judges its replicas by their behaviour.
"""

from __future__ import annotations

import enum
import errno
import os
import re
from collections.abc import Iterable, Iterator

from toolshed.errors import BadCall, ToolFault
from toolshed.tool_result import ToolResult


class Failure(enum.Enum):
    """What failed. All but `SURROUNDINGS` leave the process unfit for further calls."""

    MEMORY = enum.auto()
    DEVICE = enum.auto()
    PROCESS = enum.auto()  # it has used up its descriptors or threads, or its open files are stale
    SURROUNDINGS = enum.auto()  # a disk, a connection or the installation, which a new process would share


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_ERRNOS = {
    Failure.MEMORY: (errno.ENOMEM,),
    Failure.PROCESS: (errno.EMFILE, errno.ENFILE, errno.ESTALE),
    Failure.SURROUNDINGS: (
        errno.ENOSPC,
        errno.EDQUOT,
        errno.EIO,
        errno.EROFS,
        errno.ENOTCONN,
        errno.ENETDOWN,
        errno.ENETUNREACH,
        errno.EHOSTUNREACH,
    ),
}
_TEXTS = {
    Failure.MEMORY: _any_of(
        r"out.of.memory|MemoryError|bad_alloc|ALLOC_FAILED|cudaErrorMemoryAllocation",
        r"(can't|cannot|could not|unable to|failed to) allocate memory",  # PyTorch, libc and ONNX Runtime
        r"(unable|failed) to allocate [\d.]+ ?([KMGTPE]i?B|bytes)",  # NumPy and OpenCV
        r"DefaultCPUAllocator: not enough memory|OOM when allocating",
    ),
    Failure.DEVICE: _any_of(
        r"\b(CUDA|HIP|cuDNN|cuFFT|cusolver|NCCL) (error|failure)",
        r"\b(CUDA (driver|runtime|kernel|unknown|NVRTC)|cuDNN Frontend) error",
        r"\b(CUBLAS|CUDNN|CUSPARSE|CUSOLVER)_STATUS_|\b(CUDA|NVML)_ERROR_|\bcudaError[A-Z]|NVML_SUCCESS ==",
        r"Triton Error \[(CUDA|HIP)\]|device-side assert|illegal memory access|uncorrectable (ECC|NVLink)",
        r"No (CUDA|HIP) GPUs are available|no CUDA-capable device|Found no NVIDIA driver",
        r"NVIDIA driver on your system is too old",
        r"CUDA driver (initialization failed|version is insufficient)",
        r"Unexpected error from cudaGetDeviceCount|Cannot re-initialize CUDA|Torch not compiled with CUDA",
        r"deserialize object on a CUDA device|no kernel image is available|0 active drivers",
        r"unable to find (an engine to execute this computation|a valid cuDNN algorithm)",
        r"Failed to get convolution algorithm",
    ),
    Failure.PROCESS: _any_of(
        r"can't start new thread|A process in the process pool was terminated|DataLoader worker \(pid",
        *map(re.escape, map(os.strerror, _ERRNOS[Failure.PROCESS])),
    ),
    Failure.SURROUNDINGS: _any_of(
        r"cannot open shared object file|database or disk is full|PytorchStreamWriter failed writing",
        *map(re.escape, map(os.strerror, _ERRNOS[Failure.SURROUNDINGS])),
    ),
}
_READS_AS_ERROR = re.compile(r"\W*(\w+\W+){0,3}?(\w*error|exception|failed)\b[^:\n]{0,40}:", re.IGNORECASE)
_MOST_CHARACTERS = 4000  # of a text that is searched, from each end
_MOST_CAUSES = 50


def failure_of(error: BaseException, arguments: Iterable[object] = ()) -> Failure | None:
    """What failed, going by an error and those behind it. Text that repeats an argument does not count."""
    for each in _with_causes(error):
        if isinstance(each, ToolFault | BadCall):  # its text may tell of another process
            continue
        failure = _by_type(each) or _by_text(f"{type(each).__name__}: {each}", arguments)
        # A tool may well refuse an argument that it has found too large. No argument excuses a dead device.
        if failure and (failure is Failure.DEVICE or not isinstance(error, BadCall)):
            return failure
    return None


def reported_failure(result: ToolResult, arguments: Iterable[object]) -> Failure | None:
    """What failed, if a tool has caught the error and returned its text, with or without `is_error`.

    A result that sets `side_effects`, as the code executor's do, is left out: a model's code could print
    such text on purpose.
    """
    if result.side_effects is not None or result.outcome in ("fault", "bad_call"):
        return None
    text = str(result.text)
    if result.is_error or result.value is None or _READS_AS_ERROR.match(text, 0, 80):
        return _by_text(text, arguments)
    return None


def _by_type(error: BaseException) -> Failure | None:
    if isinstance(error, MemoryError):
        return Failure.MEMORY
    if isinstance(error, ConnectionError):
        return Failure.SURROUNDINGS
    number = error.errno if isinstance(error, OSError) else None
    return next((failure for failure, numbers in _ERRNOS.items() if number in numbers), None)


def _by_text(text: str, arguments: Iterable[object]) -> Failure | None:
    if len(text) > 2 * _MOST_CHARACTERS:
        text = f"{text[:_MOST_CHARACTERS]}\n{text[-_MOST_CHARACTERS:]}"
    for failure, pattern in _TEXTS.items():
        for found in pattern.finditer(text):
            if not any(found[0].lower() in each.lower() for each in _strings(arguments)):
                return failure
    return None


def _strings(values: Iterable[object], depth: int = 3) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif depth and isinstance(value, list | tuple | dict):
            yield from _strings(value.items() if isinstance(value, dict) else value, depth - 1)


def _with_causes(error: BaseException) -> list[BaseException]:
    found = [error]
    for each in found:
        behind = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        found += filter(None, (each.__cause__ or each.__context__, *behind))
        if len(found) > _MOST_CAUSES:  # causes can form a cycle
            break
    return found
