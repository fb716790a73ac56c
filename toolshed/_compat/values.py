"""Values that are plain data to our programs, and also answer what the original's programs ask of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, SupportsIndex

import yaml


class _PlainDict(dict[str, Any]):
    """It prints, pickles, and dumps to JSON or YAML as a `dict`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ExportedSchema(_PlainDict):
    """An OpenAI function schema that also has the keys of its entry in a `tools.yaml`."""

    def __init__(self, schema: Mapping[str, Any], router_name: str, namespace: str) -> None:
        super().__init__(schema)
        place = {"router_name": router_name, "namespace": namespace}
        self._entry = {
            "class_name": "toolshed.integration.verl.ToolshedMethodTool",
            "config": {"type": "native", **place, "function_name": schema["function"]["name"]},
            "tool_schema": schema,
        }

    def __missing__(self, key: str) -> Any:
        return self._entry[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._entry

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self._entry.get(key, default))


class HistoryEntry(_PlainDict):
    """A message as JSON, which keeps the message itself so that a converter can reach its images."""

    def __init__(self, entry: Mapping[str, Any], message: Any) -> None:
        super().__init__(entry)
        self.message = message


for _kind in (ExportedSchema, HistoryEntry):
    for _representer in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
        _representer.add_representer(_kind, yaml.representer.SafeRepresenter.represent_dict)


class _Thought(str):
    """A part of `Reasoning`, which also answers `["content"]`."""

    def __getitem__(self, key: SupportsIndex | slice | str) -> str:
        return {"content": self.removesuffix("\n\n")}[key] if isinstance(key, str) else str(self)[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == "content" else default


class Reasoning(str):
    """A model's reasoning as one text. A loop over it, or an index, gives its thoughts."""

    _thoughts: list[_Thought]

    def __new__(cls, thoughts: Iterable[str]) -> Reasoning:
        texts = list(thoughts)
        parts = [*(f"{text}\n\n" for text in texts[:-1]), *texts[-1:]]
        whole = super().__new__(cls, "".join(parts))
        whole._thoughts = [*map(_Thought, parts)]
        return whole

    def __iter__(self) -> Iterator[str]:
        return iter(self._thoughts)

    def __getitem__(self, key: SupportsIndex | slice) -> str:
        return str(self)[key] if isinstance(key, slice) else self._thoughts[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


for _representer in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
    _representer.add_representer(Reasoning, lambda dumper, text: dumper.represent_str(str(text)))
