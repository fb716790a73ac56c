"""`tools.yaml`: the file that tells a trainer which functions exist and how to reach them."""

from __future__ import annotations

import copy
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from toolshed._util.documents import read_document
from toolshed._util.files import replacing
from toolshed.errors import InputError
from toolshed.sdk.names import dotted
from toolshed.sdk.spec import Schema

if TYPE_CHECKING:
    from toolshed.agent.limits import Limits

#: The name that verl knows `ToolshedAgentLoop` by.
AGENT_LOOP = "toolshed_agent"
#: The function behind `ToolshedCodeTool`.
CODE_FUNCTION = "code_executor.exec"

_METHOD_TOOL = "toolshed.integration.verl.ToolshedMethodTool"
_CODE_TOOL = "toolshed.integration.verl.ToolshedCodeTool"
_CODE_SCHEMA: Schema = {
    "type": "function",
    "function": {
        "name": "execute_python",
        "description": "Run Python code. The tools are methods of `toolkit`, and NumPy is `np`.",
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The code to run."}},
            "required": ["code"],
        },
    },
}


@dataclass(frozen=True)
class Place:
    """Where the tools are: at `url`, or else in the toolkit or named server `router_name`."""

    router_name: str = "toolshed_router"
    namespace: str = "toolshed"
    url: str | None = None
    token_file: str | None = None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Place:
        return cls(**{key: str(config[key]) for key in vars(cls()) if config.get(key)})


@dataclass(frozen=True)
class ToolsFile:
    """What a `tools.yaml` says about Toolshed's tools."""

    place: Place
    schemas: list[Schema]
    targets: dict[str, str]  # the name that the model writes -> the toolkit's function
    settings: dict[str, Any]  # its `toolshed:` section
    trace: dict[str, str]  # `project` and `name`, if the entries name a trace


def read_tools_yaml(path: str | os.PathLike[str]) -> ToolsFile:
    """The file as verl reads it, with `${...}` expanded. Entries of other classes are passed over."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    from toolshed._util.interpolation import limited_interpolation

    data = read_document(path, "tools file")
    if not isinstance(data, dict) or not isinstance(data.get("tools"), list):
        raise InputError(f"{path} has no `tools:` list. Write one with toolshed-export-schemas.")
    try:
        with limited_interpolation():
            data = OmegaConf.to_container(OmegaConf.create(data), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(f"Cannot read the tools file {path}: {error}") from None
    assert isinstance(data, dict)
    schemas, targets, configs = [], {}, []
    for number, entry in enumerate(data["tools"], 1):
        match entry:
            case {"class_name": str(kind)} if not kind.startswith("toolshed."):
                continue
            case {
                "class_name": str(kind),
                "config": dict(config),
                "tool_schema": {"function": {"name": str(name)}} as schema,
            } if kind in (_METHOD_TOOL, _CODE_TOOL):
                if name in targets:
                    raise InputError(f"{path} lists {name!r} twice. Keep one entry.")
                targets[name] = CODE_FUNCTION if kind == _CODE_TOOL else target_of(config, name)
                schemas.append(dict(schema))
                configs.append(config)
            case _:
                raise InputError(
                    f"Entry {number} of {path} needs `class_name` ({_METHOD_TOOL} or {_CODE_TOOL}), "
                    "`config` and `tool_schema.function.name`."
                )
    places = {Place.of(config) for config in configs}
    if len(places) != 1:
        found = "names several toolkits; its tools must share one" if places else "lists no tool of Toolshed"
        raise InputError(f"{path} {found}.")
    settings = data.get("toolshed") or {}
    if not isinstance(settings, dict):
        raise InputError(f"`toolshed:` in {path} must hold keys and values, such as `out: runs/first`.")
    named = {"project": configs[0].get("project_name"), "name": configs[0].get("experiment_name")}
    trace = {key: str(value) for key, value in named.items() if value}
    return ToolsFile(places.pop(), schemas, targets, settings, trace)


def target_of(config: Mapping[str, Any], name: str) -> str:
    """The toolkit's function that an entry calls."""
    return dotted(str(config.get("function_name") or name))


def verl_overrides(path: str | os.PathLike[str], limits: Limits | None = None) -> list[str]:
    """The Hydra overrides that go with a `tools.yaml`. verl's defaults cut replies and drop calls."""
    from toolshed.agent.limits import Limits

    limits = limits or Limits()
    quoted = str(path).replace("'", "\\'")
    rollout = {
        "agent.default_agent_loop": AGENT_LOOP,
        "multi_turn.enable": "true",
        "multi_turn.tool_config_path": str(path)
        if re.fullmatch(r"[\w/.-]+", quoted, re.A)
        else f"'{quoted}'",
        "multi_turn.max_assistant_turns": limits.max_turns,
        "multi_turn.max_parallel_calls": limits.max_calls_per_turn,
        "multi_turn.max_tool_response_length": limits.max_reply_chars or 2**31 - 1,
    }
    return [
        *(f"actor_rollout_ref.rollout.{key}={value}" for key, value in rollout.items()),
        "+actor_rollout_ref.rollout.agent.agent_loop_manager_class=toolshed.integration.verl.manager.Manager",
        "reward.custom_reward_function.path=pkg://toolshed.integration.verl",
        "reward.custom_reward_function.name=compute_score",
    ]


def openrlhf_agent(path: str | os.PathLike[str]) -> str:
    """The text of the agent file that goes with a `tools.yaml`."""
    return (
        "from toolshed.integration.openrlhf import executor_for\n"
        f"AgentExecutor = executor_for({str(path)!r})\n"
    )


def build_tools_yaml(
    schemas: Iterable[Schema],
    *,
    router_name: str = "toolshed_router",
    namespace: str = "toolshed",
    timeout: float = 30,
    include_code_executor: bool = False,
    extra_config: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    path: Path | None = None,
) -> str:
    """The file's text. verl reads it with OmegaConf, which will give every string back unchanged.

    Args:
        schemas: OpenAI functions, as `export_openai_schemas` gives them.
        router_name: The toolkit's name.
        namespace: Its Ray namespace.
        timeout: Seconds for a call.
        include_code_executor: Add `execute_python(code)`.
        extra_config: More keys for every entry's `config`, such as `project_name`. None values are left out.
        settings: The `toolshed:` section, with the keys that docs/trainers.md lists.
        path: Where the file will be, for the trainers' settings in its heading.
    """
    extra = {key: value for key, value in (extra_config or {}).items() if value is not None}
    shared = {"type": "native", "router_name": router_name, "namespace": namespace}
    entries = [
        {
            "class_name": _METHOD_TOOL,
            "config": {**shared, "function_name": schema["function"]["name"], "timeout": timeout, **extra},
            "tool_schema": schema,
        }
        for schema in schemas
    ]
    if include_code_executor:
        config = {**shared, "timeout": timeout, **extra}
        entries.append(
            {"class_name": _CODE_TOOL, "config": config, "tool_schema": copy.deepcopy(_CODE_SCHEMA)}
        )
    data = ({"toolshed": settings} if settings else {}) | {"tools": entries}
    body = yaml.dump(escape_interpolations(data), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    return _heading(str(path.absolute()) if path else "THIS_FILE") + body


def _heading(path: str) -> str:
    lines = [
        "For verl, add these overrides. Its defaults cut replies to 256 characters and drop parallel calls.",
        *(f"  {shlex.quote(override)}" for override in verl_overrides(path)),
        "For OpenRLHF, add --data.max_images_per_prompt 16, leave out --data.apply_chat_template,",
        "and give --train.agent_func_path a .py file with these lines.",
        *(f"  {line}" for line in openrlhf_agent(path).splitlines()),
    ]
    return "".join(f"# {part}\n" for line in lines for part in line.splitlines())


def write_tools_yaml(path: Path, text: str) -> None:
    """Replace the file in one step, so that a trainer never reads half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(text.encode())


def escape_interpolations(value: Any) -> Any:
    """A copy of plain data in which OmegaConf will expand no `${...}`."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    if isinstance(value, Mapping):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escape_interpolations(item) for item in value]
    return value


class _Dumper(yaml.SafeDumper):
    """Quotes what OmegaConf alone would read as a number (`1e3`), and escapes line breaks."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        quote = re.match(r"[-+.\d]", text) or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if quote else None)


_Dumper.add_representer(str, _Dumper.represent_text)
