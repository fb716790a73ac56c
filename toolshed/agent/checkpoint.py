"""`toolshed.json`: the prompt spec and the tools that a checkpoint was trained with, beside its weights."""

from __future__ import annotations

import logging
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Self

from toolshed._util.documents import read_document
from toolshed._util.files import write_json
from toolshed._util.settings import parse_settings
from toolshed.agent.prompt import PromptSpec
from toolshed.agent.providers.base import Provider
from toolshed.errors import ConfigError, InputError, require, unknown
from toolshed.prompts import SYSTEM_PROMPT
from toolshed.sdk.spec import Schema, ToolSpec, schema_hash
from toolshed.tools._vision.models import hub_ids

log = logging.getLogger(__name__)

FILE = "toolshed.json"


class Checkpoint(PromptSpec, frozen=True, extra="ignore"):
    """The file's contents. A field that an older file lacks has its default, as it had in that training."""

    schema_hash: str
    #: Each function's own hash, so that a refusal can say which one differs.
    functions: dict[str, str]
    #: The templates that reworded a function's replies, which no schema shows. None if they are not known.
    reply_templates: dict[str, dict[str, str]] | None = None

    @classmethod
    def trained_with(cls, prompt: PromptSpec, schemas: Sequence[Schema], toolkit: object = None) -> Self:
        """`toolkit` gives the reply templates, if it is a client in the tools' own cluster."""
        functions = {schema["function"]["name"]: schema_hash([schema]) for schema in schemas}
        templates = _reply_templates(toolkit.specs, functions) if hasattr(toolkit, "specs") else None
        tools = {"schema_hash": schema_hash(schemas), "functions": functions, "reply_templates": templates}
        return cls.model_validate(dict(prompt.changed()) | tools)

    @classmethod
    def read(cls, model: str | Path | None) -> Self | None:
        """That of a checkpoint's folder or hub id, if it has one."""
        if not model:
            return None
        on_hub = isinstance(model, str) and hub_ids(model)
        path = _from_hub(str(model)) if on_hub else Path(model).expanduser() / FILE
        if path is None or not path.is_file():
            return None
        saved = read_document(path, "checkpoint's description")
        advice = "Mend it or copy it again, or delete it to do without."
        if not isinstance(saved, dict) or not {"schema_hash", "functions", "system_prompt"} <= saved.keys():
            raise InputError(f"{path} needs schema_hash, functions and system_prompt. {advice}")
        for key in saved.keys() - cls.model_fields:
            log.warning("%s has a key that is not used. %s", path, unknown("key", key, cls.model_fields))
        # In the first release's files, either of these texts stood for Toolshed's whole default prompt.
        if "explain_variables" not in saved and saved["system_prompt"] in ("", SYSTEM_PROMPT):
            saved |= {"system_prompt": SYSTEM_PROMPT, "explain_variables": True}
        try:
            return parse_settings(cls, saved, str(path))
        except ConfigError as error:
            raise InputError(f"{error}\n{advice}") from None

    def save(self, folder: str | Path) -> None:
        write_json(Path(folder) / FILE, self.model_dump(mode="json"))

    def check_tools(self, model: str, schemas: Sequence[Schema], toolkit: object, advice: str) -> None:
        """Raise ConfigError unless the schemas, and the wording of the replies, are those of its training."""
        now = self.trained_with(self, schemas, toolkit)
        if now.schema_hash == self.schema_hash:
            old, new = self.reply_templates, now.reply_templates
            if old is None or new is None or old == new:
                return
            reworded = ", ".join(name for name in self.functions if old.get(name) != new.get(name))
            raise ConfigError(
                f"{model} was trained with another wording of the replies of {reworded}.\n{advice}"
            )
        then = self.functions
        kinds = {
            "missing here": then.keys() - now.functions.keys(),
            "new to it": now.functions.keys() - then.keys(),
            "described otherwise": {
                name for name in then if now.functions.get(name, then[name]) != then[name]
            },
        }
        lines = [f"  {kind}: {', '.join(sorted(names))}" for kind, names in kinds.items() if names]
        raise ConfigError(
            f"{model} was trained with the tool schemas {self.schema_hash}; these are {now.schema_hash}:\n"
            + "\n".join(lines or ["  their order differs"])
            + f"\n{advice}"
        )


def conversation_prompt(provider: Provider, default: PromptSpec) -> PromptSpec:
    """The spec for talking with a model: that of its checkpoint, or else `default`. May ask the hub."""
    trained = Checkpoint.read(provider.checkpoint)
    # A person can let the model carry on after its last turn, so that turn's calls are worth running.
    return (trained.changed(limits={"run_last_calls": True}) if trained else default).for_provider(provider)


def _reply_templates(specs: Mapping[str, ToolSpec], functions: Container[str]) -> dict[str, dict[str, str]]:
    methods = {f"{tool}.{method.name}": method for tool, spec in specs.items() for method in spec.listed()}
    worded = {name: getattr(method, "wording", None) for name, method in methods.items() if name in functions}
    changed = {
        name: wording.replies | wording.episode.model_dump(include={"error"}, exclude_defaults=True)
        for name, wording in worded.items()
        if wording
    }
    return {name: templates for name, templates in changed.items() if templates}


def _from_hub(model: str) -> Path | None:
    hub = require("huggingface_hub", "eval")
    try:
        return Path(hub.hf_hub_download(model, FILE))
    except Exception:  # it has none; if the hub itself is the trouble, loading the weights will say so
        return None
