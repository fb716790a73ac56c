"""Python for models, in a sandbox that is new for every call."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from PIL import Image

from toolshed._util.operational import Operational
from toolshed.errors import StartError, ToolFault
from toolshed.sandbox.bridge import Bridge
from toolshed.sandbox.protocol import MODULES
from toolshed.sandbox.session import Run, Session
from toolshed.sdk.base import BaseTool, ExcludeBehavior, tool_method
from toolshed.tool_result import ToolResult

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient

_SHOWN = 200
_REFERENCE = re.compile(r"\$([^\W\d]\w*)")
_PIECE = re.compile(  # a comment, a string (closed or not, so that nothing is scanned twice), or $name
    r"""#.*|('{3}|"{3}|'|")(?:\\[\s\S]?|(?!\1)[^\\])*+\1?|""" + _REFERENCE.pattern
)
_LOOKS_AT_ALL = frozenset({"globals", "locals", "vars", "dir", "eval", "exec"})


class CodeExecutorTool(BaseTool):
    """Runs Python that can use the stored variables and call the other tools.

    Args:
        router_name: The toolkit that `toolkit` stands for; by default the one that hosts this tool.
        namespace: Its Ray namespace.
        sandbox: False runs the code with all of the worker's files, environment and network.
        share: Files and folders that the code may read.
        **limits: Fields of `toolshed.sandbox.limits.SandboxLimits`, such as `timeout` and `memory_mb`.
    """

    def __init__(
        self,
        router_name: Operational[str | None] = None,
        namespace: Operational[str | None] = None,
        no_output_image: bool = False,
        no_output_vars: bool = False,
        exclude_methods: Sequence[str] | None = None,
        exclude_behavior: ExcludeBehavior = "warn",
        *,
        wording: str | None = None,
        sandbox: bool = True,
        share: Sequence[str] = (),
        **limits: Any,
    ) -> None:
        super().__init__(no_output_image, no_output_vars, exclude_methods, exclude_behavior, wording)
        self.router_name = router_name or os.environ.get("TOOLSHED_ROUTER_NAME", "toolshed_router")
        self.namespace = namespace or os.environ.get("TOOLSHED_NAMESPACE", "toolshed")
        self._toolkit: ToolkitClient | None = None
        self._session = Session(limits, sandbox, share)
        self._session.start()

    def get_name(self) -> str:
        return "code_executor"

    # Code can move a robot, so the pool must never repeat it. Each result says whether it really did.
    @tool_method(stores=("result",))
    def exec(
        self,
        code: str,
        variables: dict[str, Any] | None = None,
        _variables: Any = None,
        _images: Any = None,
        _allowed: Any = None,
        _context: Any = None,
    ) -> ToolResult:
        """Run Python statements. Assign the answer to `result`, or print it.

        Stored variables are there under their names, without the `$`, and the images are in the list
        `images`. `np`, `math`, `json`, `re`, `random`, `time` and `datetime` are imported.
        `toolkit.<tool>.<method>(...)` calls another tool and returns its value. Each call starts afresh,
        with no files and no network.
        [[if:vars]]The result is stored as $result.[[/if:vars]]
        [[if:image]]If it is a PIL image, you are shown it.[[/if:image]]

        Args:
            code: The statements.
            variables: Further names for the code, such as {"mask": "$segmentation_mask"}.
        """
        code = _without_dollars(textwrap.dedent(code), _variables or {})
        bridge = Bridge(self._connect, self.get_name(), _allowed, _context)
        return self._run(code, "exec", _names(code, variables, _variables, _images), bridge)

    @tool_method(stores=("result",))
    def eval(
        self,
        expression: str,
        variables: dict[str, Any] | None = None,
        _variables: Any = None,
        _images: Any = None,
        _allowed: Any = None,
        _context: Any = None,
    ) -> ToolResult:
        """Compute one Python expression.

        Stored variables are there under their names, without the `$`. `np` and `math` are imported.
        [[if:vars]]The value is stored as $result.[[/if:vars]]

        Args:
            expression: The expression, such as float(np.median(depth_map[segmentation_mask])).
            variables: Further names for the expression, such as {"mask": "$segmentation_mask"}.
        """
        expression = _without_dollars(expression, _variables or {})
        bridge = Bridge(self._connect, self.get_name(), _allowed, _context)
        return self._run(expression, "eval", _names(expression, variables, _variables, _images), bridge)

    def _run(self, code: str, mode: str, names: dict[str, Any], bridge: Bridge) -> ToolResult:
        with self._session.lock:
            try:
                result = self._result(
                    self._session.run({"code": code, "mode": mode, "values": names}, bridge)
                )
            except (ToolFault, StartError) as fault:
                result = ToolResult(text=f"ToolFault: {fault}", outcome="fault")
            finally:
                self._session.reset()
        result.side_effects = bridge.had_side_effects
        return result

    def _result(self, run: Run) -> ToolResult:
        value, stdout, stderr = run.triple()
        is_image = isinstance(value, Image.Image)
        lines = []
        if value is not None:
            shown = f"an image of {value.width}x{value.height}" if is_image else str(value)
            lines.append(f"Result: {shown if len(shown) <= _SHOWN else shown[: _SHOWN - 3] + '...'}")
        lines += [
            f"{name}:\n{text.rstrip()}" for name, text in (("stdout", stdout), ("stderr", stderr)) if text
        ]
        if value is not None and not self.no_output_vars:
            lines.append("Stored as $result.")
        text = "\n".join(lines) or "The code ran, with no result and no output."
        return ToolResult(
            (value, stdout, stderr),
            text=text.encode(errors="replace").decode(),  # lone surrogates would break a provider's request
            image=value if is_image else None,
            variables=None if value is None else {"result": value},
            is_error=bool(run.error),
        )

    def _connect(self) -> ToolkitClient:
        if self._toolkit is None:
            from toolshed.runtime.client import ToolkitClient

            self._toolkit = ToolkitClient(self.router_name, self.namespace)
        return self._toolkit


def _without_dollars(code: str, stored: Mapping[str, Any]) -> str:
    """Models write `$name` in code as they do elsewhere. It is the variable, or in a string its text."""

    def in_string(use: re.Match[str]) -> str:
        if use[1] not in stored:
            return use[0]
        return str(stored[use[1]]).encode("unicode_escape").decode().replace("'", "\\'").replace('"', '\\"')

    def mended(piece: re.Match[str]) -> str:
        return piece[2] or (_REFERENCE.sub(in_string, piece[0]) if piece[1] else piece[0])

    return _PIECE.sub(mended, code) if "$" in code else code


def _names(
    code: str, given: Mapping[str, Any] | None, stored: Mapping[str, Any] | None, images: Sequence[Any] | None
) -> dict[str, Any]:
    """The names that the code starts with. A stored value is copied in only if the code may look at it."""
    words, stored = set(re.findall(r"\w+", code)), stored or {}
    everything = bool(words & _LOOKS_AT_ALL)
    names = {name: stored[name] for name in stored if everything or name in words}
    explicit = {name.removeprefix("$"): value for name, value in (given or {}).items()}
    extras: dict[str, Any] = {"images": list(images or ())} if "images" in words else {}
    return extras | {name: names[name] for name in names.keys() - {*MODULES, "toolkit"}} | explicit
