"""A failure of the machine is never a tool's answer. The texts are those of the libraries that they name."""

import errno
import os

import numpy as np
import pytest

from toolshed import BadCall, BaseTool, ToolFault, ToolResult, tool_method
from toolshed.sdk.invoke import invoke, is_out_of_memory


def os_error(number):
    return OSError(number, os.strerror(number), "weights.pt")


CUDA = RuntimeError("CUDA error: an illegal memory access was encountered")
MEMORY = [
    RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("Triton Error [CUDA]: out of memory"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    Exception("[ONNXRuntimeError] : 6 : Failed to allocate memory for requested buffer of size 939524096"),
    MemoryError("std::bad_alloc"),
    os_error(errno.ENOMEM),
]
BREAKING = [
    *MEMORY,
    CUDA,
    RuntimeError("Triton Error [CUDA]: unspecified launch failure"),
    RuntimeError("CUDA driver error: unknown error"),
    RuntimeError("CUDA driver initialization failed, you might not have a CUDA gpu."),
    RuntimeError("CUDA unknown error - this may be due to an incorrectly set up environment"),
    RuntimeError("No CUDA GPUs are available"),
    RuntimeError("Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU"),
    RuntimeError("The NVIDIA driver on your system is too old (found version 11040)."),
    RuntimeError("Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions"),
    RuntimeError("GET was unable to find an engine to execute this computation"),
    RuntimeError("Unable to find a valid cuDNN algorithm to run convolution"),
    RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
    RuntimeError("cuDNN Frontend error: No execution plans support the graph."),
    RuntimeError("cuFFT error: CUFFT_INTERNAL_ERROR"),
    RuntimeError("cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR"),
    RuntimeError("can't start new thread"),
    AssertionError("Torch not compiled with CUDA enabled"),
    os_error(errno.EMFILE),
    os_error(errno.ESTALE),
]
SURROUNDINGS = [
    *map(os_error, (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS)),
    ImportError("libcudnn.so.9: cannot open shared object file: No such file or directory"),
]


class FakeFailing(BaseTool):
    def __init__(self, act):
        super().__init__()
        self.act = act

    def get_name(self):
        return "failing"

    @tool_method
    def run(self, label: str = ""):
        return self.act()


def outcome(act, **arguments):
    try:
        return invoke(FakeFailing(act), "run", arguments).outcome
    except Exception:
        return "replace the worker"


def raising(error, cause=None):
    def act():
        raise error from cause

    return act


def ways_to_report(error):
    return [
        raising(error),
        raising(ToolFault("the model failed"), error),
        raising(ValueError("could not segment"), error),
        raising(ExceptionGroup("several", [KeyError(), error])),
        lambda: ToolResult(text=f"Could not segment: {error}", is_error=True),
        lambda: ToolResult(text=f"No mask. {error}"),
        lambda: f"Error in segmentation: {error}",
        lambda: {"error": str(error)},
    ]


@pytest.mark.parametrize("error", BREAKING + SURROUNDINGS, ids=lambda error: str(error)[:40])
def test_however_a_tool_reports_it(error):
    expected = "fault" if error in SURROUNDINGS else "replace the worker"
    assert [outcome(act) for act in ways_to_report(error)] == [expected] * 8
    assert is_out_of_memory(error) == (error in MEMORY)


def test_a_real_memory_error_that_a_tool_returns_as_text():
    def act():
        try:
            np.empty(2**60, np.uint8)
        except MemoryError as error:
            return ToolResult(text=f"Failed: {error}", is_error=True)

    assert outcome(act) == "replace the worker"


def test_a_tools_own_errors_and_answers_stay_what_they_are():
    mismatch = RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu!")
    for error in (mismatch, os_error(errno.ENOENT), ValueError("no such object"), KeyError("memory")):
        assert outcome(raising(error)) == "tool_error"
    assert outcome(lambda: "The error on the screen reads CUDA out of memory") == "ok"
    assert outcome(raising(BadCall("Send a smaller size."), MemoryError())) == "bad_call"
    assert outcome(raising(BadCall("Send another point."), CUDA)) == "replace the worker"
    assert outcome(raising(ToolFault(f"another tool failed: {CUDA}"))) == "fault"
    assert outcome(raising(ConnectionRefusedError())) == "fault"


def test_a_model_cannot_end_a_worker_with_words_that_the_tool_repeats():
    label = "CUDA error: out of memory"
    assert outcome(raising(RuntimeError(f"unknown label {label}")), label=label) == "tool_error"
    assert (
        outcome(lambda: ToolResult(text=f"Found no {label}.", outcome="no_result"), label=label)
        == "no_result"
    )
