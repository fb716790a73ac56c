"""The prompt spec: all that shapes what a model sees and when it stops.

Evaluation, chat, `ToolAgent`, annotation and the trainers each hold one `PromptSpec` and give it to the turn
loop. The tools' own words are in their schemas, which `checkpoint.Checkpoint` compares.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import pydantic

from toolshed._util.settings import parse_settings
from toolshed.agent import cells, hermes
from toolshed.agent.limits import Limits
from toolshed.agent.messages import Message
from toolshed.agent.providers.base import Provider
from toolshed.agent.providers.reading import read_turn
from toolshed.prompts import SYSTEM_PROMPT
from toolshed.prompts.cells import CELLS_SYSTEM_PROMPT
from toolshed.prompts.variables import variable_prompt_for
from toolshed.sdk.spec import Schema

_NO_TOOLS = "You have no tools this time. Answer from the image alone."


class PromptSpec(pydantic.BaseModel, frozen=True, extra="forbid"):
    """How a model is prompted. The defaults are those of training and evaluation."""

    #: The text before the tools' schemas. None takes each question's own, or else Toolshed's.
    system_prompt: str | None = None
    #: Whether the instructions on `$variables` follow that text. They always follow Toolshed's own.
    explain_variables: bool = False
    #: `calls`: the model calls functions, with JSON. `code`: it writes one cell of Python a turn.
    interface: Literal["calls", "code"] = "calls"
    #: `hermes` shows schemas, calls and replies as text. `native` leaves them to the model's API.
    tool_calls: Literal["hermes", "native"] = "hermes"
    #: For `hermes`, the text about the tools, with `{tools}` where the schemas go.
    tools_prompt: Annotated[str, pydantic.AfterValidator(hermes.checked_template)] = hermes.TOOLS_PROMPT
    #: A turn ends after the first of these that stands outside the model's reasoning and calls.
    stop: tuple[Annotated[str, pydantic.Field(min_length=1)], ...] = ("</answer>",)
    hide_tool_images: bool = False
    limits: Limits = Limits()

    @pydantic.field_validator("limits", mode="before")
    @classmethod
    def _parse_limits(cls, given: Any) -> Any:
        return Limits.parse(given) if isinstance(given, Mapping) else given

    def changed(self, **fields: Any) -> PromptSpec:
        """A copy with these fields, except those given as None. `limits` may be a mapping of some limits."""
        if isinstance(fields.get("limits"), Mapping):
            fields["limits"] = vars(self.limits) | dict(fields["limits"])
        current = {name: getattr(self, name) for name in PromptSpec.model_fields}
        given = {name: value for name, value in fields.items() if value is not None}
        return parse_settings(PromptSpec, current | given, "prompt")

    def for_provider(self, provider: Provider) -> PromptSpec:
        """With the provider's call format, and with its `tools_prompt` if the user gave it one."""
        return self.changed(tool_calls=provider.tool_calls, tools_prompt=provider.tools_prompt)

    def system_text(self, schemas: Sequence[Schema], own: str | None = None) -> str:
        """The system message, without the schemas, for a question whose row has the system text `own`."""
        text, explain = self.system_prompt, self.explain_variables
        if self.uses_cells(schemas):  # code has variables of its own, and needs no word on `$name`
            text = (own or SYSTEM_PROMPT) if text is None else text
            return CELLS_SYSTEM_PROMPT if text == SYSTEM_PROMPT else text
        if text is None:
            text = own or SYSTEM_PROMPT
            explain = explain or text == SYSTEM_PROMPT
            if not schemas and "tool" in text.lower():  # or the model would make calls that nothing runs
                return f"{text}\n\n{_NO_TOOLS}"
        return "\n\n".join(filter(None, [text, variable_prompt_for(schemas) if explain else ""]))

    def with_system(self, schemas: Sequence[Schema], messages: Sequence[Message]) -> list[Message]:
        """A question's messages, with this spec's system message in place of any that they have."""
        own = "\n\n".join(message.text for message in messages if message.role == "system")
        others = [message for message in messages if message.role != "system"]
        return [Message("system", text), *others] if (text := self.system_text(schemas, own)) else others

    def uses_cells(self, schemas: Sequence[Schema]) -> bool:
        """Whether the model writes cells. One that has no tools answers in text under either interface."""
        return self.interface == "code" and bool(schemas)

    def check_tools_suffice(self, schemas: Sequence[Schema]) -> None:
        """Raise ConfigError if the interface needs a tool that these schemas lack."""
        if self.uses_cells(schemas):
            cells.check_offered(schemas)

    def render(self, messages: Sequence[Message], schemas: Sequence[Schema]) -> list[hermes.ChatMessage]:
        """A conversation as text and images for a chat template, with the tools in its system turn."""
        if self.uses_cells(schemas):
            return hermes.render(cells.as_shown(messages, schemas), [])
        return hermes.render(messages, schemas, self.tools_prompt)

    def render_replies(self, replies: Sequence[Message]) -> hermes.ChatMessage:
        """The replies to one turn, as the user turn that `render` makes of them."""
        return hermes.render(cells.as_shown(replies, []) if self.interface == "code" else replies, [])[0]

    def read_turn(self, turn: Message, earlier: Sequence[Message], schemas: Sequence[Schema]) -> Message:
        """A copy of a turn that the model wrote as text: cut at its end, and with its calls or cell read."""
        if self.uses_cells(schemas):
            return cells.read_turn(turn, earlier, self.stop)
        return read_turn(turn, earlier, schemas, self.stop)

    def cut(self, text: str, schemas: Sequence[Schema]) -> str:
        """The part of a turn's text that `read_turn` keeps."""
        if self.uses_cells(schemas):
            return text[: cells.end_of_turn(text, self.stop)]
        return hermes.cut_at_stop(text, self.stop, schemas)


#: For talking with a person, where no training has fixed the limits and a later message may carry on.
CONVERSATION = PromptSpec(
    system_prompt="",
    explain_variables=True,
    limits=Limits(max_calls_per_turn=32, max_reply_chars=16_000, run_last_calls=True),
)
