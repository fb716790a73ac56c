"""How a model passes one tool's result to another."""

from collections.abc import Sequence

from toolshed.sdk.spec import Schema

VARIABLE_HANDLING_BASE_PROMPT = """\
Variables:
- Tools keep large results, such as masks, depth maps and point clouds, in named variables. To pass one \
to a tool, write its name after a dollar sign as the argument's whole value: {"mask": "$segmentation_mask"}.
- A name means its latest value. Values that it held before stay available as $name_1, $name_2 and so on, \
oldest first.
- A call may use a variable that an earlier call of the same turn stores.
- `image_index` counts from 0: first the images that you were given, then those that tools returned."""

VARIABLE_HANDLING_CODE_EXECUTOR_PROMPT = """\
- In code for the code executor, a variable goes by its plain name, with no dollar sign: \
depth_map[segmentation_mask].mean(). Each run starts afresh; only what it assigns to `result` is kept, \
as $result."""

VARIABLE_HANDLING_PROMPT = f"{VARIABLE_HANDLING_BASE_PROMPT}\n{VARIABLE_HANDLING_CODE_EXECUTOR_PROMPT}"

_PERSISTENT_CODE_PROMPT = """\
- In code for the code executor, a variable goes by its plain name, with no dollar sign: \
depth_map[segmentation_mask].mean(). What the code defines is still there in later code, but other tools \
get only what it assigns to `result`, as $result."""

#: The words by which the persistent code executor describes itself, and by which its schema is known.
_KEEPS_VARIABLES = "last from call to call"


def keeps_variables(schemas: Sequence[Schema]) -> bool:
    """Whether these schemas offer a code executor with `persistent=true`."""
    described = {schema["function"]["name"]: schema["function"].get("description", "") for schema in schemas}
    return _KEEPS_VARIABLES in described.get("code_executor.exec", "")


def get_variable_prompt(has_code_executor: bool = False) -> str:
    """The instructions on variables, with those for code if the model can run any."""
    return VARIABLE_HANDLING_PROMPT if has_code_executor else VARIABLE_HANDLING_BASE_PROMPT


def variable_prompt_for(schemas: Sequence[Schema]) -> str:
    """The instructions that suit these OpenAI schemas; none if there are no tools."""
    if keeps_variables(schemas):
        return f"{VARIABLE_HANDLING_BASE_PROMPT}\n{_PERSISTENT_CODE_PROMPT}"
    names = [schema["function"]["name"] for schema in schemas]
    return get_variable_prompt(any(name.startswith("code_executor.") for name in names)) if names else ""
