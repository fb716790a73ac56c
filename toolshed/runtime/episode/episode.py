"""Everything between "the model wrote a call" and "this is its reply". Every front end goes through it."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from PIL.Image import Image

from toolshed._util.event_loop import run_blocking
from toolshed._util.log_context import call_context
from toolshed.errors import BadCall, ToolFault, ToolshedError, unknown
from toolshed.runtime.episode.arguments import check_names, image_index, parse_arguments, takes_image_index
from toolshed.runtime.episode.code_calls import SPECS, ToolRequest, serve_requests
from toolshed.runtime.episode.dispatch import Dispatcher
from toolshed.runtime.episode.images import Images
from toolshed.runtime.episode.ordering import OrderedCall, after, wait
from toolshed.runtime.episode.protocol import ToolCaller
from toolshed.runtime.episode.provenance import Provenance
from toolshed.runtime.episode.variables import Variables, references, with_base_names
from toolshed.sdk.base import BaseTool
from toolshed.sdk.names import spelled_like, underscored
from toolshed.sdk.spec import SESSION, MethodSpec, Schema
from toolshed.sdk.templates import fill
from toolshed.sdk.wording import episode_wording, in_trained_order
from toolshed.tool_result import CallInfo, Outcome, ToolResult


@dataclass(frozen=True)
class CallRecord:
    """One finished call: its arguments as the model wrote them, and the variables and images it added."""

    name: str
    arguments: Any
    outcome: Outcome
    text: str
    variables: list[str]
    images: list[int]
    info: CallInfo
    started_at: float
    ended_at: float


class Episode:
    """One model's calls on one question, with the images and variables that they share.

    Calls may be started together. The result is that of running them in the order of their starts, but
    each waits only for those whose variable or image it uses.

    Args:
        toolkit: The tools, or None for local tools alone.
        images: The input images, which take the first values of `image_index`.
        variables: Variables to begin with.
        context: What a tool's `open_session` is given, such as a row's `extra_info`. An entry `_name` also
            fills that hidden parameter of any method. A model can neither read nor set it.
        enable_variables: Whether results store variables and `$name` refers to them.
        allowed: The functions that the model may call; by default all that are listed.
        max_reply_chars: The length that a reply's text is cut to.
        local_tools: Tools that run in this process.
        restart_sessions: After a fault in a session, open new ones and tell the model, as suits a chat. By
            default that tool's later calls are faults too, so that nothing is scored on a lost state.
    """

    def __init__(
        self,
        toolkit: ToolCaller | None,
        images: Sequence[Image] | None = None,
        *,
        variables: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        enable_variables: bool = True,
        allowed: Collection[str] | None = None,
        max_reply_chars: int | None = None,
        local_tools: Sequence[BaseTool] = (),
        restart_sessions: bool = False,
    ) -> None:
        self.toolkit = toolkit
        self.context = dict(context or {})
        self.enable_variables = enable_variables
        self.allowed = allowed
        self.max_reply_chars = max_reply_chars
        self.variables = Variables()
        self.calls: list[CallRecord] = []
        self._acted = False
        self._provenance = Provenance(self.variables)
        self._tools = Dispatcher(toolkit, local_tools, self.context, restart_sessions)
        self._specs = self._tools.specs
        self._wording = episode_wording(self._specs.values())
        self._images = Images(images or ())
        self._numbers_of = WeakKeyDictionary[ToolResult, int]()  # the calls behind results with variables
        self._open: list[OrderedCall] = []  # the calls that have started and not ended
        self._numbers = itertools.count()
        self._closed = self._has_ended = False
        for name, value in (variables or {}).items():
            self.store(name, value)

    def __enter__(self) -> Episode:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Episode:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def close_sessions(self) -> dict[str, Any]:
        """End the tools' sessions, after the last call. Calling it again gives the same.

        Returns:
            For each tool whose session was used, what its `close_session` returned, in JSON's types.

        Raises:
            ToolFault: A session was lost, or could not be closed.
        """
        return run_blocking(self.aclose_sessions())

    async def aclose_sessions(self) -> dict[str, Any]:
        """`close_sessions` for asyncio."""
        await wait(call.ended for call in self._open)
        self._has_ended = True
        return await self._tools.close_sessions()

    def close(self) -> None:
        """Let go of the episode's images and variables, and have its sessions closed. It does not wait."""
        self._closed = self._has_ended = True
        self._tools.close()
        self._images, self.context = Images(), {}
        self.variables.clear()

    @property
    def had_side_effects(self) -> bool:
        """Whether a call may have changed the outside world, so that the sample must not be run again."""
        return self._acted or any(call.acting for call in list(self._open))

    @had_side_effects.setter
    def had_side_effects(self, acted: bool) -> None:
        self._acted = acted

    @property
    def images(self) -> list[Image]:
        """The input images, then the tools', in the order of `image_index`."""
        return self._images.load_all()

    @property
    def num_images(self) -> int:
        return len(self._images)

    def add_image(self, image: Image) -> int:
        """Add an input image, and return its `image_index`."""
        return self._images.add(image)

    def index_of(self, image: Image) -> int | None:
        """The `image_index` of an input image, or None if the episode was not given it."""
        return self._images.index_of_input(image)

    def withdraw(self, result: ToolResult) -> None:
        """Take back the variables of a call whose reply will never reach the model."""
        if result in self._numbers_of:
            self.variables.forget(self._numbers_of.pop(result))

    def store(self, name: str, value: Any) -> None:
        self.variables.store(name, value, next(self._numbers))

    def schemas(self) -> list[Schema]:
        """The functions to show the model, with images by index."""
        offered = self._functions()
        every = [schema for _, spec in sorted(self._specs.items()) for schema in spec.openai_schemas(True)]
        return in_trained_order((s for s in every if s["function"]["name"] in offered), self._specs.values())

    def call(self, name: str, arguments: Any = None) -> ToolResult:
        """Answer one call of the model. `name` has a dot or `__`; `arguments` is a dict or JSON text.

        Raises:
            ToolFault: The machinery failed. That is no answer, and must not be shown or scored.
        """
        return run_blocking(self.acall(name, arguments))

    async def acall(self, name: str, arguments: Any = None) -> ToolResult:
        """`call` for asyncio."""
        with call_context(name):
            return await self._call(name, arguments)

    async def _call(self, name: str, arguments: Any) -> ToolResult:
        if self._has_ended:
            raise ToolshedError("This episode is closed. Make its calls inside its `with` block.")
        started_at = time.time()
        call, earlier = OrderedCall(next(self._numbers)), list(self._open)
        self._open.append(call)
        try:
            try:
                name, tool, method = self._function(name)
                call.name, call.stores = name, method.stores
                in_order = method.in_session or (method.side_effects and self._specs[tool].exclusive)
                call.acts_on, call.runs_code = tool if in_order else None, "_allowed" in method.names
                arguments = parse_arguments(arguments)
                call.arguments = arguments
                result = await self._answer(tool, method, arguments, call, earlier)
            except BadCall as error:
                result = ToolResult(text=str(error), outcome="bad_call")
            except ToolFault as error:
                result = ToolResult(text=str(error), outcome="fault")
            call.outcome = result.outcome
            if result.outcome in ("bad_call", "tool_error"):
                result.text = fill(self._wording.error, {"text": result.text})
            if result.outcome != "fault":
                await self._keep(result, call, earlier)
        except asyncio.CancelledError:  # nobody gets its reply, so its variables must not replace others
            call.outcome = "fault"
            self.variables.forget(call.number)
            raise
        finally:
            self._open.remove(call)
            if call.outcome != "ok" and call.stores:
                self._provenance.note_failed(call)
            call.end()
        record = name, arguments, result.outcome, result.text, call.variables, call.images, result.info
        self.calls.append(CallRecord(*record, started_at, time.time()))
        if result.outcome == "fault":
            raise ToolFault(result.text)
        return result

    def _functions(self) -> dict[str, tuple[str, MethodSpec]]:
        return {
            name: (tool, method)
            for tool, spec in self._specs.items()
            for method in spec.listed()
            if (name := f"{tool}.{method.name}") and (self.allowed is None or name in self.allowed)
        }

    def _function(self, given: str) -> tuple[str, str, MethodSpec]:
        functions = self._functions()
        for name, (tool, method) in functions.items():
            if given in (name, underscored(name)):
                return name, tool, method
        raise BadCall(unknown("tool", given, [spelled_like(name, str(given)) for name in functions]))

    async def _answer(
        self,
        tool: str,
        method: MethodSpec,
        written: dict[str, Any],
        call: OrderedCall,
        earlier: list[OrderedCall],
    ) -> ToolResult:
        arguments = check_names(method, written)
        # A tool that is given all variables, as the code executor is, reads the `$` in its own text.
        verbatim = {k: v for k, v in arguments.items() if isinstance(v, str) and "_variables" in method.names}
        arguments = {name: value for name, value in arguments.items() if name not in verbatim}
        used, in_text = references(arguments) if self.enable_variables else (set(), False)
        names = with_base_names(used)
        index = image_index(arguments.get("image")) if takes_image_index(method) else None
        if "_images" in method.names or (index is not None and index >= len(self._images)):
            await after(earlier, "ended")
        elif "_variables" in method.names:
            await after([other for other in earlier if other.stores], "stored")
        await after([other for other in earlier if other.may_store(names)], "stored")
        if not method.pure:  # a robot's camera must not overtake its motions either
            has_state = method.in_session or self._specs[tool].exclusive
            acting = [other for other in earlier if other.acts_on == tool or (has_state and other.runs_code)]
            await after(acting, "ended")
        if call.acts_on:
            self._provenance.refuse_outdated(used, call)
        if in_text:
            arguments = await asyncio.to_thread(self.variables.resolve, arguments, call.number)
        elif self.enable_variables:
            arguments = self.variables.resolve(arguments, call.number)
        if index is not None:
            arguments["image"] = await self._images.argument(index, not self._tools.is_in_process(tool))
        elif takes_image_index(method) and "image" in method.required:
            self._images.check_argument(arguments["image"])
        arguments |= verbatim | self._hidden_arguments(method, call)
        result = await self._send(call, tool, method, arguments)
        if SPECS in method.names:
            result = await serve_requests(
                self._tools, tool, result, lambda asked: self._for_code(asked, call)
            )
        if result.outcome != "fault" and (note := self._tools.take_note(tool)):
            result.text += f"\n{note}"
        return result

    async def _send(
        self,
        call: OrderedCall,
        tool: str,
        method: MethodSpec,
        named: dict[str, Any],
        args: Sequence[Any] = (),
    ) -> ToolResult:
        call.acting = method.side_effects
        try:
            result = await self._tools.run(tool, method, named, args)
            if result.outcome == "bad_call" or result.side_effects is not None:
                call.acting = bool(result.side_effects)
            return result
        finally:
            self._acted |= call.acting

    async def _for_code(self, request: ToolRequest, call: OrderedCall) -> ToolResult:
        """Make a call that the code of `call` has asked for. It stores no variable and adds no image."""
        if self._closed:
            raise ToolFault("The episode was closed while its code ran.")
        tool, method = request.tool, self._specs[request.tool].methods[request.method]
        named = request.kwargs | self._hidden_arguments(method, call)
        if takes_image_index(method) and type(index := named.get("image")) is int:
            named["image"] = await self._images.argument(index, not self._tools.is_in_process(tool))
        return await self._send(call, tool, method, named, request.args)

    def _hidden_arguments(self, method: MethodSpec, call: OrderedCall) -> dict[str, Any]:
        wanted = [name for name in method.names if name.startswith("_") and name != SESSION]
        if not wanted:
            return {}
        offered = self.context | {
            "_variables": self.variables.handles(call.number),
            "_images": list(self._images.entries),
            "_inputs": self._images.input_indices(),
            "_allowed": None if self.allowed is None else sorted(self.allowed),
            "_context": self.context,
            "_origins": self._provenance.origins(call),
            SPECS: self._specs,
        }
        return {name: offered[name] for name in wanted if name in offered}

    async def _keep(self, result: ToolResult, call: OrderedCall, earlier: list[OrderedCall]) -> None:
        """Take in a result's variables and images, in the order of the calls, and finish its text."""
        variables, images = result.outputs()
        variables = variables if self.enable_variables else {}
        await wait(other.stored for other in earlier if other.may_store(variables))
        if self._closed:
            return
        for name, value in variables.items():
            self.variables.store(name, value, call.number)
        call.variables = list(variables)
        if variables:
            self._provenance.note_stored(call)
        call.stored.set_result(None)
        # The numbers of images and of replaced values are settled only once those before them have ended.
        await wait(other.ended for other in earlier if images or set(other.variables) & set(variables))
        if self._closed:
            return
        if variables:
            self._numbers_of[result] = call.number
        call.images = self._images.add_returned(result)
        if images and self._wording.notes:
            result.text += f"\nReturned as image_index {', '.join(map(str, call.images))}."
        replaced = (self.variables.replaced_by(name, call.number) for name in variables)
        if self._wording.notes and (kept := ", ".join(f"${name}" for name in replaced if name)):
            result.text += f"\nEarlier values remain as {kept}."
        limit = self.max_reply_chars
        if limit is not None and len(result.text) > limit:
            mark = " [cut]"[:limit]
            result.text = result.text[: limit - len(mark)] + mark
