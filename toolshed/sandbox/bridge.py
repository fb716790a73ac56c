"""`toolkit`, as code in the sandbox sees it: the only way from there to anything else."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol

from toolshed._util.files import plain
from toolshed.errors import BadCall, ToolFault, ToolshedError, unknown
from toolshed.runtime.episode.arguments import image_index, takes_image_index
from toolshed.sandbox.kernel import CallFailed
from toolshed.sdk.names import dotted
from toolshed.sdk.spec import SESSION, MethodSpec, ToolSpec
from toolshed.tool_result import ToolResult


class Callee(Protocol):
    """The part of `ToolkitClient` that code reaches."""

    @property
    def specs(self) -> Mapping[str, ToolSpec]: ...

    def get_active_tools(self) -> list[str]: ...

    def call_tool(self, tool_name: str, method_name: str, /, *args: Any, **kwargs: Any) -> ToolResult: ...


class Bridge:
    """Checks and makes the tool calls of one run.

    Args:
        connect: Gives the toolkit. It is called only if the code uses one.
        host: The name of the tool that runs the code. Its code is a model's, so it may call only what
            models are told of, and not the host itself, whose worker it occupies.
        allowed: The dotted names that the code may call, if not all.
        context: Values for the hidden parameters of the methods that it calls.
    """

    def __init__(
        self,
        connect: Callable[[], Callee],
        host: str | None = None,
        allowed: Collection[str] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        self._connect, self._host, self._context = connect, host, context or {}
        self._allowed = None if allowed is None else {dotted(name) for name in allowed}
        self.had_side_effects = False

    def __call__(self, path: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self._serve(path[1:], args, kwargs)
        except (BadCall, CallFailed, ToolFault):
            raise
        except ToolshedError as error:
            raise ToolFault(f"The code cannot reach its toolkit. {error}") from error

    def _serve(self, path: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        match path, args:
            case (tool, method), _:
                return self._call(tool, method, args, kwargs)
            case ("call_tool",), (str(tool), str(method), *rest):
                return self._call(tool, method, tuple(rest), kwargs)
            case ("get_available_tools" | "get_active_tools",), ():
                return [tool for tool in self._connect().specs if self._methods(tool)]
            case ("get_documentation",), _:
                specs = [replace(s, methods=self._methods(name)) for name, s in self._connect().specs.items()]
                return "\n".join(spec.documentation() for spec in specs if spec.methods)
        raise BadCall("Call a tool as toolkit.<tool>.<method>(...). toolkit.get_documentation() lists them.")

    def _methods(self, tool: str) -> dict[str, MethodSpec]:
        methods = self._connect().specs[tool].methods
        if self._host is None:
            return methods
        return {
            name: method
            for name, method in methods.items()
            if method.listed
            and tool != self._host
            and (self._allowed is None or f"{tool}.{name}" in self._allowed)
        }

    def _call(self, tool: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        toolkit = self._connect()
        if tool not in toolkit.specs:  # it may be a key of the tool set, such as mock_robot
            tool = dict(zip(toolkit.get_active_tools(), toolkit.specs, strict=False)).get(tool, tool)
        if self._host is not None and tool in (self._host, "code_executor"):
            raise BadCall(f"Code cannot call {tool}, as it is running there already. Write that code here.")
        if tool not in toolkit.specs or not self._methods(tool):
            raise BadCall(unknown("tool", tool, filter(self._methods, toolkit.specs)))
        if (method := self._methods(tool).get(name)) is None:
            raise BadCall(unknown(f"method of {tool}", name, self._methods(tool)))
        if self._host is not None and takes_image_index(method) and "image_index" in kwargs:
            kwargs = self._with_image(kwargs)
        arguments = method.bind(args, kwargs)
        if self._host is not None:
            if hidden := [key for key in arguments if key.startswith("_") and key != method.extra_args]:
                raise BadCall(unknown("argument", hidden[0], method.properties))
            filled = [key for key in method.names if key.startswith("_") and key in self._context]
            kwargs = kwargs | {key: self._context[key] for key in filled if key != SESSION}
        before, self.had_side_effects = self.had_side_effects, self.had_side_effects or method.side_effects
        result = toolkit.call_tool(tool, name, *args, **kwargs)
        if result.outcome == "bad_call" or result.side_effects is not None:
            self.had_side_effects = before or bool(result.side_effects)
        if result.outcome == "fault":
            raise ToolFault(f"{tool}.{name}, called from code, failed: {result.text}")
        if result.outcome == "bad_call":
            raise BadCall(f"{tool}.{name}: {result.text}")
        if result.is_error:
            raise CallFailed(f"{tool}.{name}: {result.text}")
        return result.value

    def _with_image(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """`image` in place of `image_index`. Without the images at hand, the episode looks the index up."""
        if "image" in kwargs:
            raise BadCall("Send image_index or image, not both.")
        others = dict(kwargs)
        given = others.pop("image_index")
        index, images = image_index(plain(given)), self._context.get("_images")
        if index is None or (images is not None and not 0 <= index < len(images)):
            raise BadCall("image_index must be a whole number from 0, below len(images).")
        return others | {"image": index if images is None else images[index]}
