"""A wording file's contents from conversations, and how much of them it reproduces."""

from __future__ import annotations

import functools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolshed.errors import InputError
from toolshed.sdk.schema import describe_class
from toolshed.sdk.spec import MethodSpec, Schema
from toolshed.tool_manifest import get_tool_class, list_available_tools

from .conversations import Conversation, Reply
from .facts import is_error
from .prompts import Prompt, read_prompt
from .templates import Template, learn_templates

_OUR_NOTES = re.compile(r"(\n(Returned as image_index|Earlier values remain as) [^\n]*)+\Z")
_ERROR_PREFIX = re.compile(r"error\b[:\s-]+", re.IGNORECASE)


@dataclass
class Learned:
    document: dict[str, Any]  # the wording file
    templates: dict[str, dict[str, Template]]  # by function and outcome
    notes: list[str] = field(default_factory=list)  # what the user should know of it

    def reproduces(self, reply: Reply) -> bool:
        reply = reply._replace(text=_OUR_NOTES.sub("", reply.text))
        return any(each.reproduces(reply) for each in self.templates.get(reply.function, {}).values())


def learn(
    conversations: Iterable[Conversation], checkpoint: Prompt | None = None
) -> tuple[Learned, list[Reply]]:
    """The wording, and the replies that it was learned from. A checkpoint's schemas win over the set's."""
    prompts: Counter[Prompt] = Counter()
    replies: list[Reply] = []
    unpaired = 0
    for each in conversations:
        try:
            prompts[read_prompt(each.system, each.tools, each.tools_prompt)] += 1
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            number = prompts.total() + 1
            raise InputError(
                f"The tools of conversation {number} are no function schemas: {error!r}"
            ) from None
        replies += each.replies
        unpaired += each.unpaired
    if not replies:
        raise InputError(f"None of the {prompts.total():,} conversations has a tool call with its reply.")
    notes = [f"{unpaired:,} replies were left out: their turn has more or fewer calls."] * bool(unpaired)
    prompt = _commonest(prompts, checkpoint, notes)
    schemas = [schema for schema in json.loads(prompt.schemas) if _is_usable(schema, notes)]

    by_function: dict[str, list[Reply]] = defaultdict(list)
    for reply in replies:
        by_function[reply.function].append(reply._replace(text=_OUR_NOTES.sub("", reply.text)))
    templates = {
        function: found
        for function, its in sorted(by_function.items())
        if (method := _built_in(function)) and (found := learn_templates(its, method.properties))
    }
    texts = {"system_prompt": prompt.system, "tools_prompt": prompt.tools_prompt}
    document = {
        "prompt": {key: text for key, text in texts.items() if text},
        "episode": {
            "exact_schemas": True,
            "error": _error_template(replies),
            "notes": any(_OUR_NOTES.search(reply.text) for reply in replies),
        },
        "tools": [{"tool_schema": schema} for schema in schemas],
        "replies": {name: {key: str(t) for key, t in its.items()} for name, its in templates.items()},
    }
    return Learned(document, templates, notes), replies


def _commonest(prompts: Mapping[Prompt, int], checkpoint: Prompt | None, notes: list[str]) -> Prompt:
    """The commonest of each part that is not empty."""
    parts: list[Any] = []
    names = "system text", "text about the tools", "list of tools"
    for index, name in enumerate(names):
        counts: Counter[str | None] = Counter()
        for prompt, count in prompts.items():
            counts[prompt[index]] += count * (prompt[index] not in (None, "", "[]"))
        (part, count), counts = counts.most_common(1)[0], +counts
        own = checkpoint[index] if checkpoint and checkpoint[index] != "[]" else None
        # A chat template is what a trainer falls back on, so the set's own text about the tools wins.
        if own and (not count or name == "list of tools"):
            part = own
        elif not count:
            notes.append(f"There is no {name} to learn from, so Toolshed's own stays.")
        elif len(counts) > 1:
            notes.append(f"The {name} has {len(counts):,} forms. The commonest was taken ({count:,} times).")
        parts.append(part)
    return Prompt(*parts)


def _is_usable(schema: Schema, notes: list[str]) -> bool:
    """Whether the function is not a built-in tool's, or else takes the same arguments here."""
    name = schema["function"]["name"]
    if name.rpartition(".")[0] not in list_available_tools():
        return True
    method, theirs = (
        _built_in(name),
        set((schema["function"].get("parameters") or {}).get("properties") or ()),
    )
    if method and any(theirs == set(method.parameters(by_index)["properties"]) for by_index in (True, False)):
        return True
    notes.append(
        f"The schema of {name} was left out: the built-in tool has no such function with these arguments."
    )
    return False


def _built_in(function: str) -> MethodSpec | None:
    tool, _, method = function.rpartition(".")
    return _methods(tool).get(method) if tool in list_available_tools() else None


@functools.cache
def _methods(tool: str) -> dict[str, MethodSpec]:
    return {method.name: method for method in describe_class(get_tool_class(tool)).listed()}


def _error_template(replies: Sequence[Reply]) -> str:
    starts = [_ERROR_PREFIX.match(reply.text) for reply in replies if is_error(reply.text)]
    prefixes = Counter(start[0] if start else "" for start in starts)
    return f"{prefixes.most_common(1)[0][0] if prefixes else ''}{{text}}"
