"""Fake models that see flat red, green and blue rectangles, and scenes for them to look at."""

import json
import time

import numpy as np
from PIL import Image

from toolshed import BadCall, BaseTool, ToolResult, tool_method

COLOURS = ("red", "green", "blue")
CAMERA = {"fx": 100, "fy": 100, "cx": 70, "cy": 50}
TOOLS = {
    "detector": {"import_path": "tests.pipeline.fake_vision:FakeDetector"},
    "sam2": {"import_path": "tests.pipeline.fake_vision:FakeSegmenter"},
    "depth_estimator": {"args": {"model_id": None}},
    "bounding_box": {},
}


def scene(shade=128):
    """160 × 120. Red covers x 20-80 and y 30-70; blue covers x 100-140 and y 80-100."""
    image = Image.new("RGB", (160, 120), (shade,) * 3)
    image.paste((255, 0, 0), (20, 30, 80, 70))
    image.paste((0, 0, 255), (100, 80, 140, 100))
    return image


def scene_depth_mm():
    """Red is 2 m away, so it measures 1.2 × 0.8 m. Blue lies in a hole."""
    depth = np.full((120, 160), 4000, np.uint16)
    depth[30:70, 20:80] = 2000
    depth[80:100, 100:140] = 0
    return depth


def write_rgbd(folder, name="scene"):
    folder.mkdir(parents=True, exist_ok=True)
    scene().save(folder / f"{name}.png")
    Image.fromarray(scene_depth_mm()).save(folder / f"{name}.depth.png")
    (folder / f"{name}.camera.json").write_text(json.dumps(CAMERA | {"depth_unit": "mm"}))


def _pixels(image, colour):
    rgb = np.asarray(image).astype(int)
    return 2 * rgb[..., COLOURS.index(colour)] - rgb.sum(axis=2) > 128


class FakeDetector(BaseTool):
    """Find coloured rectangles."""

    def __init__(self, delay: float = 0.0, **options):
        super().__init__(**options)
        self._delay = delay

    def get_name(self):
        return "detector"

    @tool_method(pure=True, stores=())
    def detect_boxes(self, image: Image.Image, obj_name: str | None = None) -> ToolResult:
        """Find boxes.

        Args:
            image: The image.
            obj_name: A colour.
        """
        time.sleep(self._delay)
        if obj_name not in (None, *COLOURS):
            raise BadCall(f"Valid: {', '.join(COLOURS)}.")
        if image.size == (13, 13):
            raise ArithmeticError("unlucky size")
        found = []
        for colour in [obj_name] if obj_name else COLOURS:
            if box := Image.fromarray(_pixels(image, colour)).getbbox():
                score = {"red": 0.9, "green": 0.8, "blue": 0.6}[colour]
                found.append(
                    {"label": colour, "score": score, "box": np.divide(box, image.size * 2).tolist()}
                )
        return ToolResult(found, outcome="ok" if found else "no_result")


class FakeSegmenter(BaseTool):
    """Cut out coloured rectangles."""

    def get_name(self):
        return "sam2"

    @tool_method(pure=True, stores=("segmentation_mask",))
    def segment_from_point(self, image: Image.Image, x: float, y: float) -> ToolResult:
        """Segment the colour at a point.

        Args:
            image: The image.
            x: From the left.
            y: From the top.
        """
        colour = COLOURS[np.argmax(image.getpixel((int(x * image.width), int(y * image.height))))]
        mask = _pixels(image, colour)
        return ToolResult({"mask": mask}, text="Segmented.", variables={"segmentation_mask": mask})

    @tool_method(pure=True, stores=("segmentation_mask",))
    def segment_from_box(self, image: Image.Image, box: list[float]) -> ToolResult:
        """Segment the colour in a box.

        Args:
            image: The image.
            box: Its corners.
        """
        return self.segment_from_point(image, (box[0] + box[2]) / 2, (box[1] + box[3]) / 2)


class FakePointer(BaseTool):
    """Point at coloured rectangles."""

    def get_name(self):
        return "vlm"

    @tool_method(pure=True, stores=())
    def detect_all(self, image: Image.Image, obj_name: str) -> ToolResult:
        """Point.

        Args:
            image: The image.
            obj_name: A colour.
        """
        rows, columns = np.nonzero(_pixels(image, obj_name))
        return ToolResult([(float(columns.mean()) / image.width, float(rows.mean()) / image.height)])
