"""Run Python against a toolkit, in a sandbox, with a namespace that lasts from call to call."""

from __future__ import annotations

import importlib
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from toolshed.errors import BadCall, ToolFault
from toolshed.sandbox.bridge import Bridge
from toolshed.sandbox.kernel import CallFailed, Kernel, Run
from toolshed.sandbox.protocol import MODULES
from toolshed.sandbox.sandboxes import Sandboxes
from toolshed.values import safe as wire

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient

_FENCE = re.compile(r"(?:[ \t]*|[^`]*[:.] )(`{3,}|~{3,})[ \t]*([\w+-]*)[^`]*")
_PYTHON = ("", "py", "python", "python3")
_RESTARTED = "\nThe interpreter was restarted: of its variables, only those from update_context remain."


class CodeExecutor:
    """Runs code that starts with `toolkit`, `np`, `json`, `time`, `math`, `datetime`, `random` and `re`.

    Args:
        router_name: The toolkit that `toolkit` stands for.
        namespace: Its Ray namespace.
        auto_connect: Connect when the code first calls a tool. If False, call `get_toolkit` before that.
        sandbox: False runs the code with all of your files, environment and network.
        share: Files and folders that the code may read.
        **limits: Fields of `toolshed.sandbox.limits.SandboxLimits`, such as `timeout` and `memory_mb`.
    """

    def __init__(
        self,
        router_name: str = "toolshed_router",
        namespace: str = "toolshed",
        auto_connect: bool = True,
        *,
        sandbox: bool = True,
        share: Sequence[str] = (),
        **limits: Any,
    ) -> None:
        self.router_name, self.namespace, self.auto_connect = router_name, namespace, auto_connect
        self._kernel = Kernel(Sandboxes(limits, sandbox, share))
        self._toolkit: ToolkitClient | None = None
        self._given: dict[str, Any] = {}
        self._unsent: dict[str, Any] = {}

    def exec(self, code: str) -> tuple[Any, str, str]:
        """Run code, and return (result, stdout, stderr).

        The result is the value of an expression, else the variable `result`. An error, or a limit that
        was hit, is described in stderr.

        Raises:
            ToolFault: A tool that the code called, or the sandbox, broke down.
            StartError: No sandbox can be started here.
        """
        if not isinstance(code, str):
            raise BadCall(f"code must be text; got a {type(code).__name__}.")
        return self._run({"code": textwrap.dedent(code), "mode": "exec"}).triple()

    def update_context(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Give the code variables. Data is copied in; a function stays here, and is called from inside."""
        given = {**(values or {}), **named}
        for name, value in given.items():
            try:
                wire.encode(_as_request({name: value}))
            except wire.WireError as error:
                raise BadCall(f"{name!r} cannot be given to the code. {error}") from None
        with self._kernel.lock:
            self._given |= given
            self._unsent |= given

    def get_context(self) -> dict[str, Any]:
        """A copy of the code's variables. One that cannot leave the sandbox comes as its `repr`."""
        run = self._run({})
        if run.error or not isinstance(run.value, dict):
            raise BadCall(f"The context cannot be copied out of the sandbox. {run.error}")
        presets = {name: importlib.import_module(module) for name, module in MODULES.items()}
        stayed = {name: value for name, value in self._given.items() if _stays_outside(value)}
        return {"toolkit": self._toolkit, **presets, **run.value, **stayed}

    def reset_context(self) -> None:
        """Forget every variable, import and file."""
        with self._kernel.lock:
            self._given, self._unsent = {}, {}
            self._kernel.reset()

    def get_toolkit(self) -> ToolkitClient:
        """The client of the toolkit, connected on first use."""
        if self._toolkit is None:
            from toolshed.runtime.client import ToolkitClient

            self._toolkit = ToolkitClient(self.router_name, self.namespace)
        return self._toolkit

    def get_documentation(self) -> str:
        """The running tools as Markdown, as code calls them."""
        return self.get_toolkit().get_documentation(for_code_execution=True)

    @staticmethod
    def extract_python_code_from_markdown(text: str) -> str:
        """The Python and unlabelled code blocks of a text, joined. A text without fences is all code."""
        blocks: list[list[str]] = []
        fence, lines, fenced = "", list[str](), False
        for line in text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n"):
            if not fence:
                if opening := _FENCE.fullmatch(line[:200]):
                    fence, lines, fenced = opening[1], [], True
                    if opening[2].lower() in _PYTHON:
                        blocks.append(lines)
            elif line.rstrip().endswith(fence):
                lines.append(line.rstrip().rstrip(fence[0]))
                fence = ""
            else:
                lines.append(line)
        if not fenced:
            return textwrap.dedent(text.removeprefix("\ufeff")).strip()
        return "\n\n".join(textwrap.dedent("\n".join(block)).strip() for block in blocks).strip()

    def close(self) -> None:
        """Stop the sandbox now, rather than at garbage collection."""
        with self._kernel.lock:
            self._kernel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, request: dict[str, Any]) -> Run:
        with self._kernel.lock:
            values = self._unsent if self._kernel.is_open else self._given
            self._unsent = {}
            run = self._kernel.run(_as_request(values) | request, self._serve)
            if not self._kernel.is_open:
                run.error += _RESTARTED
            return run

    def _serve(self, path: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if path[:1] != ("function",):
            return Bridge(self._connect)(path, args, kwargs)
        function: Callable[..., Any] | None = self._given.get(path[-1])
        if not callable(function):
            raise BadCall(f"{path[-1][:100]!r} is no longer a function of the context.")
        try:
            return function(*args, **kwargs)
        except ToolFault:
            raise
        except Exception as error:
            raise CallFailed(f"{path[-1]}: {type(error).__name__}: {error}") from error

    def _connect(self) -> ToolkitClient:
        if self._toolkit is None and not self.auto_connect:
            raise CallFailed("There is no toolkit: auto_connect is off, and get_toolkit() was not called.")
        return self.get_toolkit()


def _stays_outside(value: Any) -> bool:
    return callable(value) or isinstance(value, ModuleType)


def _as_request(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "values": {name: value for name, value in given.items() if not _stays_outside(value)},
        "functions": [name for name, value in given.items() if callable(value)],
        "modules": {name: value.__name__ for name, value in given.items() if isinstance(value, ModuleType)},
    }
