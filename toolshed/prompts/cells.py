"""What a model is told when it acts by writing Python: one fenced cell a turn."""

from __future__ import annotations

from collections.abc import Sequence

from toolshed.prompts.coordinate_conventions import COORDINATE_CONVENTIONS_PROMPT
from toolshed.sdk.spec import Schema

CELLS_SYSTEM_PROMPT = f"""\
You answer questions about the layout of the scenes in images: where things are, how large and how far \
apart they are, and how a robot can handle them.

Start each turn by reasoning between <think> and </think>. Then write one cell of Python.
- Where a tool can measure something, measure it instead of estimating it.
- Tools can be wrong. Look at what they return, and compare it with the images. If a cell fails or finds \
nothing, change it or try another way; if nothing works, give your best estimate.
- Give the answer in exactly the form that the question asks for.

{COORDINATE_CONVENTIONS_PROMPT}"""

_HOW = """\
# Python

End your turn with one cell:
```python
print(len(images), images[0].size)
```
It runs, and you get its output, the images that it shows, and a line on the variables that changed. \
Variables, functions and imports last from cell to cell. There is no network.
- `images` is the list of PIL images: first those that you were given, then those that were shown to you.
- `np`, `math`, `json`, `re`, `random`, `time` and `datetime` are imported.
- `show(x)` shows you a PIL image, an array or a Matplotlib figure.
- `final_answer(x)` gives `x` as your answer, and ends your work. You may instead write the answer \
between <answer> and </answer>, in a turn without a cell."""

_FUNCTIONS = """\
# Tools

Call these functions from a cell, with keyword arguments. In place of `image_index=N` you may pass \
`image=` a PIL image. A function returns its result, and shows and stores nothing. A result with several \
parts is a dict, which has what a description calls $name under "name". Pass such values on as they are."""

_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_PYTHON_TYPES |= {"array": "list", "object": "dict"}


def cells_prompt(schemas: Sequence[Schema]) -> str:
    """How to write cells, and the tools as Python functions. It takes the place of the tools' schemas."""
    functions = [s["function"] for s in schemas if not s["function"]["name"].startswith("code_executor.")]
    return "\n\n".join([_HOW, *([_FUNCTIONS] if functions else ()), *map(_documentation, functions)])


def _documentation(function: Schema) -> str:
    parameters = function.get("parameters") or {}
    signature, notes = [], []
    required = parameters.get("required", ())
    for name, schema in sorted(parameters.get("properties", {}).items(), key=lambda p: p[0] not in required):
        optional = "" if name in required else f"={schema.get('default')!r}"
        signature.append(name + optional)
        kind = _PYTHON_TYPES.get(str(schema.get("type")), "any")
        choices = f" One of {schema['enum']}." if "enum" in schema else ""
        notes.append(f"- {name} ({kind}): {schema.get('description', '')}{choices}".rstrip(": "))
    head = f"toolkit.{function['name']}({', '.join(['*', *signature]) if signature else ''})"
    return "\n".join(filter(None, [head, *function.get("description", "").splitlines(), *notes]))
