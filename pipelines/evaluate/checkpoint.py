"""`toolshed.json`: the prompt that a checkpoint was trained with, kept beside its weights."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pydantic

from toolshed._util.documents import read_document
from toolshed._util.files import write_json
from toolshed.errors import ConfigError, InputError, require
from toolshed.sdk.spec import Schema, schema_hash
from toolshed.tools._vision.models import hub_ids

FILE = "toolshed.json"
_ADVICE = (
    "Use the tools of its training, narrow these with pipeline.functions=[...], or go on with "
    "pipeline.check_schemas=false."
)


class Training(pydantic.BaseModel, frozen=True):
    schema_hash: str
    #: Each function's own hash, so that a refusal can say which one differs.
    functions: dict[str, str]
    #: The text before the schemas.
    system_prompt: str

    @classmethod
    def with_prompt(cls, system_prompt: str, schemas: Sequence[Schema]) -> Self:
        functions = {schema["function"]["name"]: schema_hash([schema]) for schema in schemas}
        return cls(schema_hash=schema_hash(schemas), functions=functions, system_prompt=system_prompt)

    @classmethod
    def of(cls, model: str) -> Self | None:
        """That of a checkpoint's folder or hub id, if it has one."""
        path = _from_hub(model) if hub_ids(model) else Path(model).expanduser() / FILE
        if path is None or not path.is_file():
            return None
        try:
            return cls.model_validate(read_document(path, "checkpoint's description"))
        except pydantic.ValidationError:
            keys = ", ".join(cls.model_fields)
            raise InputError(f"{path} needs {keys}. Copy it again, or delete it to skip its check.") from None

    def save(self, checkpoint: Path) -> None:
        write_json(checkpoint / FILE, self.model_dump())

    def check(self, model: str, schemas: Sequence[Schema], advice: str = _ADVICE) -> None:
        """Raise ConfigError unless these are the schemas of its training."""
        now = self.with_prompt("", schemas)
        if now.schema_hash == self.schema_hash:
            return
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


def _from_hub(model: str) -> Path | None:
    hub = require("huggingface_hub", "eval")
    try:
        return Path(hub.hf_hub_download(model, FILE))
    except Exception:  # it has none; if the hub itself is the trouble, loading the weights will say so
        return None
