"""Write docs/tools.md from the tools' own schemas and docstrings:  python docs/generate_tools.py"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import docstring_parser

from toolshed import BaseTool, get_tool_class, list_available_tools
from toolshed.sdk.base import method_options
from toolshed.sdk.schema import describe_class
from toolshed.sdk.spec import MethodSpec

ROOT = Path(__file__).resolve().parents[1]
INTRODUCTION = """\
# Tools

<!-- Written by `python docs/generate_tools.py`. Edit the tools' docstrings, not this page. -->

The built-in tools, in the words that a model is given. [models.md](models.md) covers tool sets, models and
geometry, and [writing-tools.md](writing-tools.md) the options that every tool takes.

- 2D points are (x, y) in fractions of the image, from (0, 0) at the top left to (1, 1).
- 3D points are metres in the camera's frame: x right, y down, z forward.
- A model gives `image` as `image_index`, and an array as the `$name` of a variable.
- A pure function may be merged, cached and retried.
- Template fields are what a [reply template](wording.md) may use besides the arguments.
"""
PICTURES = {"grasp_generator": "![A planned grasp of a mug in a simulated scene](images/grasp.png)"}


def render() -> str:
    classes = {name: get_tool_class(name) for name in list_available_tools()}
    rows = [(f"[{name}](#{name})", describe_class(tool).description) for name, tool in classes.items()]
    blocks = [INTRODUCTION.strip(), _table(("Tool", "Job"), rows)]
    for name, tool in classes.items():
        blocks += _tool(name, tool)
    return "\n\n".join(blocks) + "\n"


def _tool(name: str, tool: type[BaseTool]) -> Iterator[str]:
    spec = describe_class(tool)
    yield f"## {name}"
    alias = "" if spec.name == name else f" Models call it `{spec.name}`."
    example = next((ROOT / "examples" / "tools").rglob(f"{name}.py")).relative_to(ROOT).as_posix()
    yield f"{_prose(spec.description)}{alias} [Example](../{example})."
    if name in PICTURES:
        yield PICTURES[name]
    if settings := list(_settings(tool)):
        yield _table(("Setting (`args`)", "Default", "Meaning"), settings)
    for method in spec.listed():
        yield from _method(tool, spec.name, method)


def _settings(tool: type[BaseTool]) -> Iterator[tuple[str, str, str]]:
    texts = {
        entry.arg_name: entry.description or ""
        for owner in reversed(tool.__mro__)
        for doc in (owner.__doc__, owner.__init__.__doc__)  # type: ignore[misc]
        for entry in docstring_parser.parse(doc or "", docstring_parser.DocstringStyle.GOOGLE).params
    }
    for name, parameter in inspect.signature(tool).parameters.items():
        if name not in inspect.signature(BaseTool).parameters and parameter.kind != parameter.VAR_KEYWORD:
            default = "required" if parameter.default is parameter.empty else f"`{parameter.default!r}`"
            yield f"`{name}`", default, texts.get(name, "")


def _method(tool: type[BaseTool], tool_name: str, method: MethodSpec) -> Iterator[str]:
    yield f"### {tool_name}.{method.name}"
    yield _prose(method.description)
    rows = [
        (
            f"`{name}`",
            schema["type"] + ("" if name in method.required else ", optional"),
            _prose(schema["description"]),
        )
        for name, schema in method.properties.items()
    ]
    if rows:
        yield _table(("Argument", "Type", "Meaning"), rows)
    kind = "Pure." if method.pure else "Has side effects." if method.side_effects else "Never cached."
    options = method_options(getattr(tool, method.name))
    fields = ", ".join(f"`{fact}`" for fact in options.facts) if options else ""
    yield f"{kind} Template fields: {fields}." if fields else kind


def _prose(text: str) -> str:
    """Variables as code, so that Markdown reads neither mathematics nor tags into them."""
    return re.sub(r"(?<!`)\$[\w<>]+", r"`\g<0>`", text)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["-"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in line) + " |"
        for line in lines
    )


if __name__ == "__main__":
    Path(__file__).with_name("tools.md").write_text(render(), encoding="utf-8")
