"""The public surface as text. To write surface.txt again:  python -m tests.compat.surface"""

import argparse
import functools
import importlib
import inspect
import re
import typing
from pathlib import Path

from tests.parsers import COMMANDS, parser_of
from toolshed import get_tool_class, list_available_tools
from toolshed._util.documents import read_document
from toolshed.launch.config import schema
from toolshed.runtime.config import EnvRecipe, Resources, ToolConfig
from toolshed.sdk.schema import describe_class
from toolshed.tools_yaml import verl_overrides

ROOT = Path(__file__).parents[2]
SNAPSHOT = Path(__file__).with_name("surface.txt")

#: Each module's public names; "*" stands for its `__all__`.
PYTHON = {
    "": "*",
    ".agent": "*",
    ".agent.providers": "PROVIDERS",
    ".agent_step_types": "AgentStep",
    ".datasets": "Dataset Picture Question",
    ".demo_photo": "motorcycle",
    ".errors": "InputError MissingExtra StartError",
    ".formats": "*",
    ".geometry": "Camera PointCloud cloud_from_depth",
    ".images": "attach_camera attach_depth camera_of depth_of load_depth load_image",
    ".integration.openrlhf": "*",
    ".integration.trl": "*",
    ".launch.api": "*",
    ".mcp_server": "*",
    ".model_server": "ModelServer",
    ".pipelines.runner": "Attempt Pipeline",
    ".prompts": "*",
    ".records": "Call Record RunFolder Turn",
    ".records.report": "write_report",
    ".runtime.toolkit": "Toolkit",
    ".scoring": "*",
    ".serving.http_client": "RemoteEpisode RemoteToolkit",
    ".sim": "*",
    ".tool_manifest": "TOOL_MANIFEST",
    ".tools.schema": "describe_class",
    ".tools_yaml": "build_tools_yaml",
    ".tracing": "Recorder open_tracer",
}

#: The public ones of the attributes that constructors set.
ATTRIBUTES = {
    "Episode": "calls variables",
    "RunFolder": "blobs path",
    "ToolAgent": "sessions",
    "ConversationSession": "messages session_id",
    "ToolResult": "image info outcome text value variables video",
}

#: Methods and constructors that other modules of the package call, and users need not.
INTERNAL = re.compile(
    r"(extend_system_message|wire_name|stat_counters|ToolResult\.outputs|ModelServer\.explain|Pipeline\.finish"
    r"|RunFolder\.(check_resume|has_results|lines)|Dataset\.(mixed|files)|fingerprints?)\b"
    r"|\.(note_request|add_trajectory|check_still|check_tools|for_provider|scorer_named|function_path|check_truth|choose)\("
    r"|Context\.of|Dataset\.(columns|describe)"
    r"|\.(Toolkit|Attempt|RemoteEpisode)\("
)


def signature(function):
    """Names, order and plain defaults. Annotations and other defaults print differently between versions."""

    def shown(default):
        is_plain = isinstance(default, bool | int | float | str | None | type)  # `Parameter.empty` is a type
        return default if is_plain and len(str(default)) < 60 else ...

    parameters = [
        each.replace(annotation=each.empty, default=shown(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def describe(name, value):
    if typing.is_typeddict(value):
        yield from (f"{name}[{key!r}]" for key in value.__annotations__)
    elif inspect.isclass(value):
        yield name + (signature(value) if "toolshed" in getattr(value.__init__, "__module__", "") else "")
        for member in ATTRIBUTES.get(value.__name__, "").split():
            if hasattr(value, member) or member in value.__init__.__code__.co_names:
                yield f"{name}.{member}"
        for member, found in vars(value).items():
            if member.startswith("_"):
                continue
            if isinstance(found, property | functools.cached_property):
                yield f"{name}.{member}"
            elif inspect.isroutine(found):
                yield from describe(f"{name}.{member}", getattr(value, member))
    elif inspect.isroutine(value):
        yield name + signature(value) + (" async" if inspect.iscoroutinefunction(value) else "")
    else:
        yield name


def python():
    for path, names in PYTHON.items():
        module = importlib.import_module(f"toolshed{path}")
        for name in sorted(module.__all__) if names == "*" else names.split():
            lines = describe(f"{module.__name__}.{name}", getattr(module, name))
            yield from (line for line in lines if not INTERNAL.search(line))


def tools():
    for name in list_available_tools():
        tool = get_tool_class(name)
        yield f"{name} = {tool.__module__}:{tool.__name__}{signature(tool)}"
        for method in describe_class(tool).listed():
            arguments = ", ".join(f"{key}: {value['type']}" for key, value in method.properties.items())
            yield f"{name}.{method.name}({arguments})"


def flags(command, parser):
    yield command
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from flags(f"{command} {name}", inner)
        elif action.dest != "help":
            yield f"{command} {' | '.join(action.option_strings) or action.dest.upper()}"


def commands():
    for command in sorted(COMMANDS):
        yield from flags(command, parser_of(command))


def keys(prefix, node):
    if isinstance(node, dict) and node:
        for key in node.keys() - {"defaults", "hydra", "_target_"}:
            yield from keys(f"{prefix}.{key}", node[key])
    else:
        yield prefix


def config():
    found = set()
    for path in ROOT.glob("conf/*/*.yaml"):
        group = path.parent.name
        found.add(f"{group}={path.stem}")
        if group not in ("tools", "recipe"):  # their keys are tools' names and trainers' settings
            found.update(keys(group, read_document(path)))
    found.update(keys("recipe", read_document(ROOT / "conf/dirl.yaml")["recipe"]))
    for prefix, model in {"": ToolConfig, "resources.": Resources, "env_recipe.": EnvRecipe}.items():
        found |= {f"tools.NAME.{prefix}{key}" for key in model.model_fields}
    launcher = [("cluster.", kind) for kind in schema.CLUSTERS.values()]
    launcher += [("shard.", schema.Shard), ("", schema.ServeConfig), ("", schema.RecipeConfig)]
    found |= {prefix + key for prefix, kind in launcher for key in kind.model_fields}
    return sorted(found)


def targets():
    """Users' copies of the configs name these, and so do every `tools.yaml` and every command for verl."""
    texts = [path.read_text() for path in (*ROOT.glob("conf/*/*.yaml"), ROOT / "toolshed/tools_yaml.py")]
    classes = set(re.findall(r'(?:_target_: |_TOOL = ")(toolshed[\w.]+)', "".join(texts)))
    return [
        *sorted(classes),
        *(line for line in verl_overrides("FILE") if re.search("toolshed|^reward", line)),
    ]


def variables():
    pages = "".join(path.read_text() for path in ROOT.glob("docs/*.md"))
    source = "".join(
        path.read_text() for name in ("toolshed", "launch") for path in (ROOT / name).rglob("*.py")
    )
    return sorted(set(re.findall(r"TOOLSHED_[A-Z_]+", pages)) & set(re.findall(r"TOOLSHED_[A-Z_]+", source)))


def render():
    parts = (python, tools, commands, config, targets, variables)
    return "\n".join(f"# {part.__name__}\n" + "".join(f"{line}\n" for line in part()) for part in parts)


if __name__ == "__main__":
    SNAPSHOT.write_text(render(), encoding="utf-8")
