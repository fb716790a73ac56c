"""A model with a toolkit, and its conversations."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import logging
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from toolshed._compat import functions as original
from toolshed._compat.agent import OriginalAgentMethods
from toolshed._compat.values import Reasoning
from toolshed._util.coroutines import run_sync
from toolshed._util.redaction import redact_text
from toolshed.agent.checkpoint import conversation_prompt
from toolshed.agent.limits import Limits
from toolshed.agent.prompt import CONVERSATION, PromptSpec
from toolshed.agent.providers import Provider, create_provider
from toolshed.agent.rollout import Rollout
from toolshed.agent.session import ConversationSession, ImageLike
from toolshed.agent.trajectory import Trajectory
from toolshed.agent_step_types import AgentStep, StepCallback
from toolshed.errors import ConfigError, ToolFault, unknown
from toolshed.prompts.variables import VARIABLE_HANDLING_BASE_PROMPT
from toolshed.runtime.episode.episode import Episode
from toolshed.sdk.spec import Schema

if TYPE_CHECKING:
    from toolshed.runtime.client import ToolkitClient
    from toolshed.tracing import Recorder

log = logging.getLogger(__name__)

SESSION_LIMITS = CONVERSATION.limits


def create_tool_agent(
    toolkit: ToolkitClient | None,
    provider: str | Provider = "openai",
    model: str | None = None,
    enable_variables: bool = True,
    inject_variable_instructions: bool = True,
    hide_tool_images: bool = False,
    keep_dots_in_tool_names: bool = False,
    *,
    limits: Limits = SESSION_LIMITS,
    tracer: Recorder | None = None,
    prompt: PromptSpec | None = None,
    **client_kwargs: Any,
) -> ToolAgent:
    """An agent that lets a model use a toolkit.

    Args:
        toolkit: None for a model without tools.
        provider: A name in `toolshed.agent.providers.PROVIDERS`, or a `Provider`.
        model: By default the provider's.
        enable_variables: Let calls pass results on as `$name`.
        inject_variable_instructions: Append how to do that to the system message.
        hide_tool_images: Keep the tools' images from the model.
        keep_dots_in_tool_names: Send `tool.method` to a chat API, not `tool__method`.
        limits: On calls, tokens, pixels and reply length, in place of the prompt spec's.
        tracer: A `toolshed.tracing.Recorder`, which keeps and traces each response.
        prompt: By default the spec in the `toolshed.json` of the provider's checkpoint, if it has one.
        client_kwargs: The provider's settings, such as `api_key` and `base_url`.
    """
    provider = _checked_provider(provider, model, keep_dots_in_tool_names, **client_kwargs)
    switches = enable_variables, inject_variable_instructions, hide_tool_images
    return ToolAgent(toolkit, provider, *switches, limits, tracer, prompt)


def _checked_provider(
    provider: str | Provider, model: str | None = None, keep_dots_in_tool_names: bool = False, **settings: Any
) -> Provider:
    settings |= {"model": model} if model else {}
    if isinstance(provider, str):
        provider = create_provider(provider, **settings)
    elif settings:
        raise ConfigError(f"The provider is already built, so give {', '.join(settings)} to its constructor.")
    provider.keep_dots_in_tool_names |= keep_dots_in_tool_names
    provider.check()
    return provider


class ToolAgent(OriginalAgentMethods):
    """Sessions may run at once, each with its own images and variables. See `create_tool_agent`."""

    def __init__(
        self,
        toolkit: ToolkitClient | None,
        provider: str | Provider = "openai",
        enable_variables: bool = True,
        inject_variable_instructions: bool = True,
        hide_tool_images: bool = False,
        limits: Limits = SESSION_LIMITS,
        tracer: Recorder | None = None,
        prompt: PromptSpec | None = None,
        **provider_settings: Any,
    ) -> None:
        if isinstance(provider, str) or provider_settings:
            provider = _checked_provider(provider, **provider_settings)
        self.toolkit = toolkit
        self.provider = provider
        self.enable_variables = enable_variables
        self.inject_variable_instructions = inject_variable_instructions
        self.hide_tool_images = hide_tool_images
        self.limits = limits
        self.tracer = tracer
        self.prompt = prompt
        self.sessions: dict[str, ConversationSession] = {}
        self._filter: Callable[[Schema], bool] | None = None
        self._busy: dict[ConversationSession, object] = {}

    def create_session(
        self,
        session_id: str,
        initial_images: Iterable[ImageLike] | None = None,
        *,
        context: Mapping[str, Any] | None = None,
    ) -> ConversationSession:
        """A new session, in place of any with this id. `context` fills hidden parameters (`_mock_data`)."""
        if (old := self.sessions.get(session_id)) and old.messages:
            warnings.warn(
                f"create_session is erasing the {len(old.messages)} messages of session {session_id!r}. To "
                "go on with them, use get_session; to start again on purpose, call clear_session first.",
                stacklevel=2,
            )
        session = ConversationSession(
            session_id,
            initial_images,
            lambda: Episode(
                self.toolkit, context=context, enable_variables=self.enable_variables, restart_sessions=True
            ),
        )
        self.clear_session(session_id)
        self.sessions[session_id] = session
        return session

    def get_session(self, session_id: str) -> ConversationSession | None:
        return self.sessions.get(session_id)

    def clear_session(self, session_id: str) -> None:
        """Remove the session, if there is one, and free its images and variables."""
        if session := self.sessions.pop(session_id, None):
            session.clear()

    def get_session_history(self, session_id: str) -> dict[str, Any]:
        return self._session(session_id).get_history()

    def get_session_variables(self, session_id: str) -> dict[str, Any]:
        return self._session(session_id).get_variables()

    def set_tool_filter(self, tool_filter: Callable[[Schema], bool] | None) -> None:
        """Offer, and run, only the functions whose OpenAI schema passes. None offers all again."""
        self._filter = tool_filter

    def get_raw_schemas(self) -> list[Schema]:
        """The schemas of all the toolkit's functions, before the filter, named `tool.method`."""
        with Episode(self.toolkit) as episode:
            return episode.schemas()

    def get_available_tools(self) -> list[str]:
        """The names of the functions that pass the filter."""
        return [
            s["function"]["name"] for s in self.get_raw_schemas() if self._filter is None or self._filter(s)
        ]

    def quick_query(
        self,
        text: str,
        images: Iterable[ImageLike] | None = None,
        system_prompt: str | None = None,
        **options: Any,
    ) -> str:
        """The answer to one question, in a session of its own. `options` are those of `get_response`."""
        session = self.create_session(f"query-{uuid.uuid4().hex}")
        try:
            if system_prompt:
                session.add_system_message(system_prompt)
            session.add_user_message(text, images)
            return str(self.get_response(session.session_id, **options)["response"])
        finally:
            self.clear_session(session.session_id)

    def get_response(self, session_id: str, max_iterations: int = 5, **options: Any) -> dict[str, Any]:
        """`get_response_async` for code that does not await. It also works inside a running loop."""
        return run_sync(self.get_response_async(session_id, max_iterations, **options))

    async def get_response_async(
        self,
        session_id: str,
        max_iterations: int = 5,
        track_steps: bool = False,
        step_callback: StepCallback | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Let the model take turns until it answers, for at most `max_iterations`.

        Args:
            session_id: A session that ends in a user's message or a tool's reply.
            max_iterations: The most turns. After that, calling again carries on.
            track_steps: Also return `steps`, and `reasoning`, the text of the reasoning steps.
            step_callback: Called, and awaited if it is async, with each step.
            options: Passed to the provider, such as `max_tokens` or `thinking_mode`.

        Returns:
            `response`, `iterations`, `tool_calls_made`, `session_id`, `stop_reason` and `usage`.

        Raises:
            ToolFault: A tool's or the provider's machinery failed. The session keeps the calls that were
                answered, lists the others in its history's `faults`, and calling again carries on.
        """
        session = self._session(session_id)
        steps: list[AgentStep] = []

        async def on_step(step: AgentStep) -> None:
            steps.append(step)
            if step_callback is not None and inspect.isawaitable(returned := step_callback(step)):
                await returned

        if self._busy.setdefault(session, steps) is not steps:
            raise ConfigError(f"Session {session_id!r} is already answering. Wait, or use another session.")
        try:
            if self.prompt is None:
                self.prompt = await asyncio.to_thread(conversation_prompt, self.provider, CONVERSATION)
            prompt = self.prompt.changed(
                limits=None if self.limits is SESSION_LIMITS else self.limits,
                hide_tool_images=self.hide_tool_images or None,
            ).changed(limits={"max_turns": max_iterations})
            self._prepare(session, prompt)
            listener = on_step if track_steps or step_callback else None
            rollout = Rollout(session.episode, session.messages, prompt, on_step=listener)
            trajectory = await self._run(session, rollout, options)
        finally:
            del self._busy[session]

        if trajectory.stop_reason != "answered":
            log.warning(
                "Session %r stopped before the model had answered: %s", session_id, trajectory.stop_reason
            )
        response = {
            "response": trajectory.response,
            "iterations": len(trajectory.turns),
            "tool_calls_made": len(trajectory.replies),
            "session_id": session_id,
            "stop_reason": trajectory.stop_reason,
            "usage": dataclasses.asdict(trajectory.usage),
        }
        reasoning = Reasoning(step["message"] for step in steps if step["type"] == "reasoning")
        return response | ({"steps": steps, "reasoning": reasoning} if track_steps else {})

    def close(self) -> None:
        """Clear every session, and close the provider's connections."""
        for session_id in list(self.sessions):
            self.clear_session(session_id)
        self.provider.close()

    async def _run(
        self, session: ConversationSession, rollout: Rollout, options: dict[str, Any]
    ) -> Trajectory:
        trajectory, history = rollout.trajectory, session.messages
        record: dict[str, Any] = {"status": "ok", "started_at": time.time()}
        try:
            return await rollout.run(self.provider, **options)
        except BaseException as error:
            record["status"] = "fault" if isinstance(error, ToolFault) else "error"
            record["error"] = redact_text(f"{type(error).__name__}: {error}")
            raise
        finally:
            if session.messages is history:  # `clear` replaces the list, and may have run meanwhile
                session.add_trajectory(trajectory)
            if (tracer := self.tracer or original.default_recorder) is not None:
                asked = [message.text for message in trajectory.messages if message.role == "user"]
                record["input"] = {"session_id": session.session_id, "question": asked[-1]}
                record |= {"output": {"response": trajectory.response}, "ended_at": time.time()}
                await asyncio.to_thread(lambda: tracer.record(record | trajectory.to_record(session.images)))

    def _prepare(self, session: ConversationSession, prompt: PromptSpec) -> None:
        """Apply the tool filter, and complete the session's first system message or give it one."""
        roles = [message.role for message in session.messages if message.role != "system"]
        if not roles or roles[-1] == "assistant":
            raise ConfigError(
                f"Session {session.session_id!r} has nothing to answer. Call add_user_message first."
            )
        session.episode.allowed = None if self._filter is None else self.get_available_tools()
        schemas, messages = session.episode.schemas(), session.messages
        systems = [message for message in messages if message.role == "system"]
        may_explain = self.enable_variables and self.inject_variable_instructions
        if not systems:
            prompt = prompt if may_explain else prompt.changed(explain_variables=False)
            messages[:0] = prompt.with_system(schemas, [])
            return
        is_explained = any(VARIABLE_HANDLING_BASE_PROMPT in message.text for message in systems)
        is_users_own = systems[0].text != prompt.system_text(schemas)
        if may_explain and is_users_own and not is_explained:
            text = prompt.changed(system_prompt=systems[0].text, explain_variables=True).system_text(schemas)
            messages[messages.index(systems[0])] = dataclasses.replace(systems[0], text=text)

    def _session(self, session_id: str) -> ConversationSession:
        if session_id not in self.sessions:
            raise ConfigError(unknown("session", session_id, map(str, list(self.sessions)[:20])))
        return self.sessions[session_id]
