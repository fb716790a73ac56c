"""A tool's `args` are checked against its constructor before it is built."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from toolshed import BaseTool, get_tool_class, load_tool_configs
from toolshed.errors import ConfigError
from toolshed.runtime.config import parse_tool_configs
from toolshed.sdk.schema import describe_class
from toolshed.sdk.tool_args import checked_args


@dataclasses.dataclass
class Size:
    width: int


class Base(BaseTool):
    def __init__(self, level: float = 0.5, **options):
        super().__init__(**options)


class Mine(Base):
    def __init__(
        self,
        untyped=1,
        unresolved: "Missing" = None,  # noqa: F821
        matrix: np.ndarray = None,
        name: str = None,  # noqa: RUF013
        folder: Path = Path(),
        sizes: Iterable[int] = (),
        words: Sequence[str] = (),
        size: Size | None = None,
        no_output_vars=False,
        **kwargs,
    ):
        super().__init__(**kwargs)


@pytest.mark.parametrize(
    ("tool", "key", "given", "meant"),
    [
        ("sam2", "mask_threshold", "0.15", 0.15),
        ("sam2", "mask_threshold", "1e-3", 0.001),  # YAML reads 1e-3 as text
        ("sam2", "erosion_px", "3", 3),
        ("sam2", "no_output_image", "false", False),
        ("sam2", "no_output_image", None, False),
        ("vlm", "no_output_vars", "True", True),  # two classes up
        ("vlm", "trust_remote_code", "no", False),
        ("bounding_box", "upright", "false", False),
        ("grasp_generator", "approach", ["0", "1", "0"], [0.0, 1.0, 0.0]),
        ("grasp_generator", "gripper", {"opening": "0.1"}, {"opening": 0.1}),
        ("code_executor", "sandbox", "false", False),
        (Mine, "level", "2", 2.0),
        (Mine, "no_output_image", "off", False),
        (Mine, "no_output_vars", "false", False),
        (Mine, "folder", "weights", Path("weights")),
        (Mine, "name", 2024, "2024"),
        (Mine, "size", {"width": "3"}, Size(3)),
    ],
)
def test_text_is_converted(tool, key, given, meant):
    found = checked_args(get_tool_class(tool) if isinstance(tool, str) else tool, {key: given})[key]
    assert (found, type(found)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("tool", "key", "given"),
    [
        ("detector", "labels", "cat"),
        ("detector", "dtype", np.float16),
        ("sam2", "exclude_methods", "segment_from_box"),
        ("sam2", "mask_threshold", 0),
        ("depth_estimator", "checkpoint_path", Path("depth_pro.pt")),
        ("depth_estimator", "model_id", None),
        ("code_executor", "share", [Path("data")]),
        ("code_executor", "timeout", 5),  # it reads its own **limits
        (Mine, "untyped", "0.5"),
        (Mine, "unresolved", "0.5"),
        (Mine, "matrix", [[1, 0], [0, 1]]),
        (Mine, "name", None),
        (Mine, "sizes", [1, 2]),
        (Mine, "words", "one"),
        (Mine, "read_from_kwargs", "1"),
    ],
)
def test_what_fits_or_cannot_be_judged_is_passed_on_as_it_is(tool, key, given):
    assert checked_args(get_tool_class(tool) if isinstance(tool, str) else tool, {key: given})[key] is given


def test_every_wrong_key_is_named_at_once():
    args = {"mask_threshold": "0,15", "erosion_px": 2.5, "no_output_image": "nope", "model": "x", "dtype": []}
    with pytest.raises(ConfigError) as raised:
        checked_args(get_tool_class("sam2"), args, "tools.sam2.args")
    threshold, erosion, image, model, dtype = str(raised.value).splitlines()
    assert threshold.startswith("tools.sam2.args.mask_threshold='0,15': it should be a valid number")
    assert "erosion_px=2.5" in erosion and "no_output_image='nope'" in image and "dtype=[]" in dtype
    assert "Did you mean 'model_id'" in model
    with pytest.raises(ConfigError, match="mask_threshold=None"):
        checked_args(get_tool_class("sam2"), {"mask_threshold": None})


def test_a_decorated_constructor_may_take_keys_that_its_signature_lacks():
    def renaming(constructor):
        return functools.wraps(constructor)(lambda self, old=0: constructor(self, new=old))

    class Renamed(BaseTool):
        @renaming
        def __init__(self, new: int = 0): ...

    assert checked_args(Renamed, {"old": 1}) == {"old": 1}


def test_the_shipped_tool_sets_pass_unchanged():
    for path in files("toolshed.conf").glob("tools/*.yaml"):
        for name, config in parse_tool_configs(load_tool_configs(path.stem)).items():
            tool = get_tool_class(name, import_path=config.import_path)
            assert checked_args(tool, config.args) == config.args


def test_schemas_are_described_with_the_converted_options():
    sam2 = get_tool_class("sam2")
    assert describe_class(sam2, {"no_output_image": "false"}) == describe_class(sam2)
    assert describe_class(sam2, {"no_output_image": "true"}) != describe_class(sam2)
