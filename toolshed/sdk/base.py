"""The base class of every tool, and the decorator that offers a method to models."""

from __future__ import annotations

import functools
import inspect
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, TypeVar, cast, get_args, overload

from toolshed.errors import ConfigError, unknown
from toolshed.sdk.spec import Schema
from toolshed.sdk.wording import MethodWording, read_wording
from toolshed.tool_result import ToolResult

F = TypeVar("F", bound=Callable[..., Any])
ExcludeBehavior = Literal["warn", "error", "silent"]


@dataclass(frozen=True)
class MethodOptions:
    pure: bool
    side_effects: bool
    stores: tuple[str, ...]
    requires_image_output: bool
    requires_var_output: bool
    facts: tuple[str, ...] = ()
    states_side_effects: bool = False  # whether the author gave `side_effects`


@overload
def tool_method(method: F, /) -> F: ...
@overload
def tool_method(
    *,
    pure: bool = ...,
    side_effects: bool | None = ...,
    stores: Sequence[str] = ...,
    requires_image_output: bool = ...,
    requires_var_output: bool = ...,
    facts: Sequence[str] = ...,
) -> Callable[[F], F]: ...
def tool_method(
    method: F | None = None,
    /,
    *,
    pure: bool = False,
    side_effects: bool | None = None,
    stores: Sequence[str] = ("*",),
    requires_image_output: bool = False,
    requires_var_output: bool = False,
    facts: Sequence[str] = (),
) -> F | Callable[[F], F]:
    """Offer a method to models. Its signature and Google docstring give its schema and validation.

    Args:
        method: The method, when the decorator is used bare.
        pure: The same arguments give the same result, so calls may be merged, cached and retried.
        side_effects: Whether it changes the outside world, and so must never run twice. By default
            every impure method does, unless it takes a `_session`. Say False for one that only reads,
            such as a camera.
        stores: The variables that it may store, as names or `*` patterns. A call that uses other
            variables need not wait for it.
        requires_image_output: Hide it from models when images are off.
        requires_var_output: Hide it from models when variables are off.
        facts: The names in its result's `facts`, which a user's reply template may use.
    """
    if pure and side_effects:
        raise ConfigError("A pure method cannot have side effects; drop one of the two options.")
    options = MethodOptions(
        pure,
        not pure if side_effects is None else side_effects,
        (stores,) if isinstance(stores, str) else tuple(stores),
        requires_image_output,
        requires_var_output,
        tuple(facts),
        side_effects is not None,
    )

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def wrapper(self: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
            result = function(self, *args, **kwargs)
            if self.wording:
                result = _reword(self, function, (self, *args), kwargs, result)
            return drop_disabled_outputs(self, result) if isinstance(result, ToolResult) else result

        vars(wrapper)["tool_options"] = options
        return cast(F, wrapper)

    return decorate if method is None else decorate(method)


def method_options(member: object) -> MethodOptions | None:
    """What `@tool_method` was told about a class member, or None if it is not decorated."""
    return getattr(member, "tool_options", None)


def _reword(
    tool: BaseTool,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    returned: Any,
) -> Any:
    """Put the user's template, if there is one, in place of the reply's text."""
    name = f"{tool.get_name()}.{function.__name__}"
    wording = tool.wording.get(name)
    if wording is None or not wording.replies:
        return returned
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()

    def finish(value: Any) -> ToolResult:
        result = value if isinstance(value, ToolResult) else ToolResult(value)
        fields = {**bound.arguments, "text": result.text, "value": result.value, **result.facts}
        result.text = wording.render(name, result.outcome, fields)
        return result

    async def finish_later() -> ToolResult:
        return finish(await returned)

    return finish_later() if inspect.iscoroutine(returned) else finish(returned)


def drop_disabled_outputs(tool: BaseTool, result: ToolResult) -> ToolResult:
    if tool.no_output_image:
        result.image = []
    if tool.no_output_vars:
        result.variables = {}
    return result


class BaseTool(ABC):
    """A tool. The first line of a subclass's docstring describes it to models.

    To keep state for each episode, define `open_session(self, context)`. What it returns is given to each
    method that has the parameter `_session`, and at the episode's end to `close_session(self, session)`, if
    there is one. What that returns goes to the scorer.

    Args:
        no_output_image: Return no images.
        no_output_vars: Store no variables.
        exclude_methods: Methods to hide from models.
        exclude_behavior: What happens when a program calls an excluded method, or excludes one that
            does not exist: `warn`, `error` or `silent`.
        wording: A `tools.yaml` whose descriptions and reply templates replace this tool's own.
    """

    #: Part of every cache key. Change it when the same arguments start to give other results.
    version: str = "1"
    #: Whether calls with side effects run one at a time across all replicas, as a robot's must.
    exclusive = False
    #: Whether to refuse a call from outside an episode to a method with `_session`. If not, it gets None.
    needs_episode = True
    #: Set it to False, as in the constructor, for an instance whose `open_session` is not to be used.
    uses_sessions: bool = True
    #: Which of its pool's replicas this is.
    actor_index = 0

    # Defaults for subclasses that do not call this constructor.
    no_output_image = False
    no_output_vars = False
    exclude_methods: Sequence[str] = ()
    exclude_behavior: ExcludeBehavior = "warn"
    wording: Mapping[str, MethodWording] = MappingProxyType({})

    def __init__(
        self,
        no_output_image: bool = False,
        no_output_vars: bool = False,
        exclude_methods: Sequence[str] | None = None,
        exclude_behavior: ExcludeBehavior = "warn",
        wording: str | None = None,
    ) -> None:
        if exclude_behavior not in get_args(ExcludeBehavior):
            raise ConfigError(unknown("exclude_behavior", exclude_behavior, get_args(ExcludeBehavior)))
        if wording is not None:
            self.wording = read_wording(wording)
        self.no_output_image = no_output_image
        self.no_output_vars = no_output_vars
        self.exclude_behavior = exclude_behavior
        self.exclude_methods = (
            [exclude_methods] if isinstance(exclude_methods, str) else list(exclude_methods or ())
        )
        offered = [name for name, member in inspect.getmembers(type(self)) if method_options(member)]
        for name in self.exclude_methods:
            if not hasattr(type(self), name) and exclude_behavior != "silent":
                message = unknown("method in exclude_methods", name, offered)
                if exclude_behavior == "error":
                    raise ConfigError(message)
                warnings.warn(message, stacklevel=2)

    @abstractmethod
    def get_name(self) -> str:
        """The name that models call the tool by."""

    @functools.cached_property
    def stat_counters(self) -> Counter[str]:
        """Counters that `get_stats` reports. A tool may add its own."""
        return Counter()

    def get_stats(self) -> dict[str, Any]:
        """This instance's name and counters: calls, errors, and the work of each `@batched` step."""
        names = {"name": self.get_name(), "tool_name": self.get_name(), "actor_index": self.actor_index}
        return {**names, "total_calls": 0, "errors": 0, **self.stat_counters}

    def get_version(self) -> str:
        return self.version

    def reset_stats(self) -> None:
        self.stat_counters.clear()

    def get_available_methods(self) -> list[str]:
        """The methods that models are told of."""
        from toolshed.sdk.schema import describe

        return [method.name for method in describe(self).listed()]

    def get_openai_schemas(self, use_image_by_index: bool = False) -> list[Schema]:
        """The listed methods as OpenAI functions, in alphabetical order."""
        from toolshed.sdk.schema import describe

        return describe(self).openai_schemas(use_image_by_index)
