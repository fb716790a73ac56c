"""Python for models, in a sandbox that is new for every call or, with `persistent=true`, every episode."""

from __future__ import annotations

import functools
import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from toolshed._util.operational import Operational
from toolshed.errors import ConfigError, StartError, ToolFault
from toolshed.sandbox.bridge import Bridge
from toolshed.sandbox.kernel import Kernel
from toolshed.sandbox.sandboxes import Sandboxes
from toolshed.sdk.base import BaseTool, ExcludeBehavior, tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._code.names import explicit_names, mentioned, without_dollars, words_of
from toolshed.tools._code.persistent import PersistentCodeExecutor
from toolshed.tools._code.replies import reply

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient


class CodeExecutorTool(BaseTool):
    """Runs Python that can use the stored variables and call the other tools.

    Args:
        router_name: The toolkit that `toolkit` stands for; by default the one that hosts this tool.
        namespace: Its Ray namespace.
        sandbox: False runs the code with all of the worker's files, environment and network.
        share: Files and folders that the code may read.
        persistent: Keep each episode's variables and functions from call to call.
        preload: With `persistent`, modules to import once for all episodes, such as scipy.spatial.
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
        persistent: bool = False,
        preload: Sequence[str] = (),
        **limits: Any,
    ) -> None:
        super().__init__(no_output_image, no_output_vars, exclude_methods, exclude_behavior, wording)
        self.router_name = router_name or os.environ.get("TOOLSHED_ROUTER_NAME", "toolshed_router")
        self.namespace = namespace or os.environ.get("TOOLSHED_NAMESPACE", "toolshed")
        self._toolkit: ToolkitClient | None = None
        self._sandboxes = Sandboxes(limits, sandbox, share)
        if not isinstance(persistent, bool) or (preload and not persistent):
            raise ConfigError(f"persistent must be true or false, and true with preload; got {persistent!r}.")
        if persistent and type(self) is not CodeExecutorTool:
            raise ConfigError(
                f"{type(self).__name__} is a subclass, whose methods persistent=true would drop."
            )
        if persistent:
            self._sandboxes.prepare_for_many([preload] if isinstance(preload, str) else preload)
            # A tool's schemas come from its class, and the persistent form describes itself otherwise.
            self.__class__ = PersistentCodeExecutor  # type: ignore[assignment]
        else:
            self._kernel = Kernel(self._sandboxes)
            self._kernel.start()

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
        _inputs: Any = None,
        _episode_token: Any = None,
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
        code = without_dollars(textwrap.dedent(code), _variables or {})
        bridge = self._bridge(_allowed, _context, _images, _inputs, _episode_token)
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
        _inputs: Any = None,
        _episode_token: Any = None,
    ) -> ToolResult:
        """Compute one Python expression.

        Stored variables are there under their names, without the `$`. `np` and `math` are imported.
        [[if:vars]]The value is stored as $result.[[/if:vars]]

        Args:
            expression: The expression, such as float(np.median(depth_map[segmentation_mask])).
            variables: Further names for the expression, such as {"mask": "$segmentation_mask"}.
        """
        expression = without_dollars(expression, _variables or {})
        bridge = self._bridge(_allowed, _context, _images, _inputs, _episode_token)
        return self._run(expression, "eval", _names(expression, variables, _variables, _images), bridge)

    def _run(self, code: str, mode: str, names: dict[str, Any], bridge: Bridge) -> ToolResult:
        with self._kernel.lock:
            try:
                run = self._kernel.run({"code": code, "mode": mode, "values": names}, bridge)
                result = reply(run, stores_result=not self.no_output_vars)
            except (ToolFault, StartError) as fault:
                result = ToolResult(text=f"ToolFault: {fault}", outcome="fault")
            finally:
                self._kernel.reset()
        result.side_effects = bridge.had_side_effects
        return result

    def _bridge(self, allowed: Any, context: Any, images: Any, inputs: Any, token: Any) -> Bridge:
        def connect() -> ToolkitClient:
            return self._connect() if token is None else self._connect().join_episode(token)

        hidden = dict(context or {}) | ({} if images is None else {"_images": images, "_inputs": inputs})
        return Bridge(functools.cache(connect), self.get_name(), allowed, hidden)

    def _connect(self) -> ToolkitClient:
        if self._toolkit is None:
            from toolshed.runtime.client import ToolkitClient

            self._toolkit = ToolkitClient(self.router_name, self.namespace)
        return self._toolkit


def _names(
    code: str, given: Mapping[str, Any] | None, stored: Mapping[str, Any] | None, images: Sequence[Any] | None
) -> dict[str, Any]:
    """The names that the code starts with."""
    words, stored = words_of(code), stored or {}
    extras: dict[str, Any] = {"images": list(images or ())} if "images" in words else {}
    return extras | {name: stored[name] for name in mentioned(words, stored)} | explicit_names(given)
