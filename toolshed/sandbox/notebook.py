"""What a persistent kernel adds for its code: `show`, `final_answer`, and a report on each cell.

It runs inside the sandbox, so the host checks the report as it does all else that comes from there.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import io
import itertools
import re
import sys
import types
import warnings
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from toolshed.sandbox.protocol import MAX_ANSWER_CHARS, MAX_SHOWN_IMAGES, MAX_SHOWN_SIDE

_ITEMS_DESCRIBED = 8
_libc = ctypes.CDLL(None)


class Answered(BaseException):
    """Ends the cell that has called `final_answer`."""


class _State(NamedTuple):
    """Enough about a variable to tell whether a cell has changed it."""

    identity: int
    description: str
    checksum: int


class Notebook:
    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names
        self._images: list[Image.Image] = []
        self._shown: list[Image.Image] = []
        self._answer: str | None = None
        self._words: set[str] = set()
        self._before: dict[str, _State] = {}
        presets = {"images": self._images, "show": self.show, "final_answer": self.final_answer}
        names.update({name: value for name, value in presets.items() if name not in names})
        warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")

    def show(self, *pictures: Any) -> None:
        """Show the model PIL images, arrays or Matplotlib figures."""
        for picture in pictures:
            if len(self._shown) == MAX_SHOWN_IMAGES:
                raise ValueError(f"A cell can show at most {MAX_SHOWN_IMAGES} images.")
            image = _as_image(picture)
            if not image.width or not image.height:
                raise ValueError(f"The image to show is empty: {image.width}x{image.height}.")
            image.thumbnail((MAX_SHOWN_SIDE, MAX_SHOWN_SIDE))
            self._shown.append(image)

    def final_answer(self, answer: Any) -> None:
        """Give the answer, and end the cell."""
        text = str(_plain(answer))
        if len(text) > MAX_ANSWER_CHARS:
            raise ValueError(f"The answer has {len(text):,} characters; the most is {MAX_ANSWER_CHARS:,}.")
        self._answer = text
        raise Answered

    def add_image(self, image: Image.Image) -> None:
        self._images.append(image)

    @contextlib.contextmanager
    def cell(self, code: str) -> Iterator[None]:
        self._shown, self._answer, self._words = [], None, set(re.findall(r"\w+", code))
        self._before = self._states()
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            vars(pyplot)["show"] = lambda *args, **options: self._show_open_figures()
        try:
            with contextlib.suppress(Answered):
                yield
            self._show_open_figures()
        finally:
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close("all")

    def report(self) -> dict[str, Any]:
        """What the last cell showed, answered and changed."""
        release_memory()
        after, before = self._states(), self._before
        shown, self._shown = self._shown, []
        return {
            "shown": shown,
            "answer": self._answer,
            "changed": {name: now.description for name, now in after.items() if before.get(name) != now},
            "deleted": [name for name in before if name not in self._names],
        }

    def _show_open_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
            self.show(*(figure for figure in figures if figure.axes))

    def _states(self) -> dict[str, _State]:
        return {
            name: _State(id(value), describe(value), _checksum(value) if name in self._words else 0)
            for name, value in list(self._names.items())
            if isinstance(name, str) and not name.startswith("_") and not isinstance(value, types.ModuleType)
        }


def release_memory() -> None:
    """Give freed memory back to the system. A kernel is idle for most of its life, among hundreds."""
    gc.collect()
    if trim := getattr(_libc, "malloc_trim", None):  # only glibc has it
        trim(0)


def describe(value: Any, depth: int = 0) -> str:
    """A value in a few words. It runs none of the value's own code."""
    kind = type(value).__name__
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return describe(value.item(), depth) if value.dtype.kind in "biufU" and kind != "longdouble" else kind
    if type(value) is float:
        return f"{value:.6g}"
    if value is None or (type(value) in (bool, int) and abs(value) < 10**20):
        return repr(value)
    if type(value) is str:
        return repr(value if len(value) <= 40 else value[:37] + "...")
    if isinstance(value, np.ndarray):
        return f"{value.dtype} array {'x'.join(map(str, value.shape))}"
    if isinstance(value, Image.Image):
        return f"image {value.width}x{value.height}"
    if type(value) not in (dict, list, tuple, set):
        return kind
    if depth > 1 or type(value) is set or (type(value) is not dict and len(value) > _ITEMS_DESCRIBED):
        return f"{kind} of {len(value)}"
    if type(value) is dict:
        first = itertools.islice(value.items(), _ITEMS_DESCRIBED)
        parts = [f"{describe(key, depth + 1)}: {describe(item, depth + 1)}" for key, item in first]
        more = [f"and {len(value) - len(parts)} more"] if len(value) > len(parts) else []
        return "{" + ", ".join(parts + more) + "}"
    items = ", ".join(describe(item, depth + 1) for item in value)
    return f"[{items}]" if type(value) is list else f"({items})"


def _checksum(value: Any) -> int:
    """Tells a change in place, which leaves the object and its description as they were."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return zlib.crc32(value.data if value.flags.c_contiguous and value.dtype.kind in "biuf" else b"")
    if type(value) in (list, dict):
        return hash(tuple(map(id, value.values() if type(value) is dict else value)))
    return 0


def _plain(value: Any) -> Any:
    """Without NumPy's types, whose names would stand in the answer's text."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _as_image(picture: Any) -> Image.Image:
    """A new RGB image, so that later drawing on the original does not change it."""
    if isinstance(picture, Image.Image):
        is_numbers = picture.mode.startswith(("I", "F"))
        return _from_array(np.asarray(picture)) if is_numbers else picture.convert("RGB")
    if isinstance(picture, np.ndarray):
        return _from_array(np.asarray(picture))
    figure = getattr(picture, "figure", picture)  # axes stand for their figure
    if not hasattr(figure, "savefig") or isinstance(figure, types.ModuleType):
        raise TypeError(f"show takes a PIL image, an array or a figure, not a {type(picture).__name__}.")
    file = io.BytesIO()
    figure.savefig(file, format="png", pil_kwargs={"compress_level": 0})
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    return Image.open(file).convert("RGB")


def _from_array(array: Any) -> Image.Image:
    """One channel runs from black at its least to white at its greatest. Colour is 0 to 1, or 0 to 255."""
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(f"show takes an array of height x width, or with 3 or 4 channels: {array.shape}.")
    if array.dtype != np.uint8 or array.max(initial=0) <= 1:
        values = array.astype(np.float64)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
        if array.ndim == 3 or low == high:
            low, high = 0.0, 1.0 if high <= 1 else 255.0
        scaled = np.nan_to_num((values - low) / (high - low), posinf=0.0, neginf=0.0)
        array = (255 * scaled.clip(0, 1)).round().astype(np.uint8)
    return Image.fromarray(array).convert("RGB")
