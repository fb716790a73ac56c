"""The code executor with `persistent=true`: each episode has a kernel of its own."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from toolshed.sandbox.kernel import Kernel
from toolshed.sandbox.sandboxes import Sandboxes
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult
from toolshed.tools._code.names import without_dollars
from toolshed.tools._code.session import CodeSession, EpisodeView


class PersistentCodeExecutor(BaseTool):
    """Runs Python that keeps its variables, shows images, and can call the other tools.

    `CodeExecutorTool(persistent=True)` makes one.
    """

    _sandboxes: Sandboxes

    def get_name(self) -> str:
        return "code_executor"

    def open_session(self, context: Mapping[str, Any]) -> CodeSession:
        return CodeSession(Kernel(self._sandboxes), self.get_name(), not self.no_output_vars)

    def close_session(self, session: CodeSession) -> None:
        session.close()

    @tool_method(stores=("result",))
    def exec(
        self,
        code: str,
        variables: dict[str, Any] | None = None,
        _session: Any = None,
        _variables: Any = None,
        _origins: Any = None,
        _images: Any = None,
        _specs: Any = None,
        _allowed: Any = None,
    ) -> ToolResult:
        """Run Python statements. Variables, functions and imports last from call to call.

        Stored variables are there under their names, without the `$`, and the images are in the list
        `images`. `np`, `math`, `json`, `re`, `random`, `time` and `datetime` are imported.
        `toolkit.<tool>.<method>(...)` calls another tool and returns its value. There is no network.
        You get what the code prints, and a line on the variables that it changed.
        [[if:vars]]What it assigns to `result` is stored as $result.[[/if:vars]]
        [[if:image]]`show(x)` shows you a PIL image, an array or a Matplotlib figure.[[/if:image]]

        Args:
            code: The statements.
            variables: Further names for the code, such as {"mask": "$segmentation_mask"}.
        """
        episode = EpisodeView(_variables or {}, _origins or {}, _images or (), _specs or {}, _allowed)
        session: CodeSession = _session
        return session.run(
            without_dollars(textwrap.dedent(code), episode.variables), "exec", variables, episode
        )

    @tool_method(stores=("result",))
    def eval(
        self,
        expression: str,
        variables: dict[str, Any] | None = None,
        _session: Any = None,
        _variables: Any = None,
        _origins: Any = None,
        _images: Any = None,
        _specs: Any = None,
        _allowed: Any = None,
    ) -> ToolResult:
        """Compute one Python expression, which may use what earlier code has defined.

        Stored variables are there under their names, without the `$`. `np` and `math` are imported.
        [[if:vars]]The value is stored as $result.[[/if:vars]]

        Args:
            expression: The expression, such as float(np.median(depth_map[segmentation_mask])).
            variables: Further names for the expression, such as {"mask": "$segmentation_mask"}.
        """
        episode = EpisodeView(_variables or {}, _origins or {}, _images or (), _specs or {}, _allowed)
        session: CodeSession = _session
        return session.run(without_dollars(expression, episode.variables), "eval", variables, episode)

    def resume(
        self, outcome: Any, text: Any, note: str, value: Any, variables: Any, _session: Any = None
    ) -> ToolResult:
        """Give waiting code the reply to its call of a tool. Only an `Episode` calls this."""
        session: CodeSession = _session
        return session.resume(ToolResult(value, text=text, variables=variables, outcome=outcome), note)
