"""System prompts for models that use the tools."""

from toolshed.prompts.coordinate_conventions import COORDINATE_CONVENTIONS_PROMPT
from toolshed.prompts.spatial_reasoning import RS_SYSTEM_PROMPT_APPENDIX, SYSTEM_PROMPT
from toolshed.prompts.variables import (
    VARIABLE_HANDLING_BASE_PROMPT,
    VARIABLE_HANDLING_CODE_EXECUTOR_PROMPT,
    VARIABLE_HANDLING_PROMPT,
    get_variable_prompt,
)

__all__ = [
    "COORDINATE_CONVENTIONS_PROMPT",
    "RS_SYSTEM_PROMPT_APPENDIX",
    "SYSTEM_PROMPT",
    "VARIABLE_HANDLING_BASE_PROMPT",
    "VARIABLE_HANDLING_CODE_EXECUTOR_PROMPT",
    "VARIABLE_HANDLING_PROMPT",
    "get_variable_prompt",
]
