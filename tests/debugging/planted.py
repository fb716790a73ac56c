"""A custom tool with a planted bug, a fake model that trusts it, and their questions."""

from tests.evaluation.tables import data_uri, write_rows
from toolshed.agent import ToolCall
from toolshed.launch.config.compose import Composer
from toolshed.launch.running.driver import build_pipeline

SOURCE = '''
import logging

from PIL import Image

from toolshed import BaseTool, ToolResult, tool_method

PER_METRE = {"m": 1, "cm": 100}  # the table of units


class Ruler(BaseTool):
    """Measures an image, at a metre a pixel."""

    def get_name(self):
        return "ruler"

    @tool_method(pure=True)
    def width(self, image: Image.Image, unit: str) -> ToolResult:
        """Give the width.

        Args:
            image: The image.
            unit: Its unit.
        """
        logging.getLogger("ruler").warning("measuring in %s", unit)
        return ToolResult(image.width * PER_METRE[unit], variables={"unit": unit})
'''
MENDED = SOURCE.replace('"cm": 100}', '"cm": 100, "dm": 10}')


def model(messages):
    """Measures in metres, makes a call that cannot be read, then measures in the question's unit."""
    replies = [message.text.splitlines()[0] for message in messages if message.role == "tool"]
    assert not any("Traceback" in message.text or "PER_METRE" in message.text for message in messages)
    unit = messages[1].text.split()[-1]
    turns = [
        [
            ToolCall("ruler.width", {"image_index": 0, "unit": "m"}),
            ToolCall("ruler.width", "{", problem="Broken."),
        ],
        ToolCall("ruler.width", {"image_index": 0, "unit": unit}),
    ]
    return f"<answer>{replies[-1]}</answer>" if len(replies) == 3 else turns[len(replies) // 2]


def write_questions(path):
    truths = {"cm": "3200", "dm": "320"}
    rows = [
        {"id": unit, "question": f"Width in {unit}", "answer": truth, "task": "count", "image": data_uri()}
        for unit, truth in truths.items()
    ]
    return write_rows(path, rows)


def pipeline_of(out, *overrides):
    """The pipeline of `toolshed eval`, to run on a toolkit in this process."""
    pipeline = build_pipeline(Composer("eval").compose([f"out={out}", *overrides]))
    pipeline.check()
    return pipeline
