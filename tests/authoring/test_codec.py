"""Values survive the trip between processes, and equal values have equal hashes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from PIL import Image

from toolshed.values.trusted import decode, digest, encode


@settings(derandomize=True, database=None, deadline=None)
@given(
    arrays.arrays(arrays.scalar_dtypes() | arrays.array_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_arrays_survive_and_name_no_module_of_numpy(array):
    data, buffers = encode(array.T)
    back = decode(data, buffers)
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.T.shape, array.T.tobytes())
    assert b"numpy" not in data


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16", "F"])
@pytest.mark.parametrize("side", [3, 800])
def test_images_survive_with_their_info(mode, side):
    image = Image.effect_noise((side, side), 50).convert(mode)
    image.info["exif"] = b"focal"
    assert decode(*encode(image)) == image


@pytest.mark.parametrize("value", [list(range(100_000)), "x" * 300_000, b"x" * 300_000], ids=type)
def test_a_large_value_of_any_kind_is_kept_apart(value):
    data, buffers = encode({"a": value})
    assert len(data) < 200 and decode(data, buffers) == {"a": value}


def test_a_value_that_refers_to_itself():
    loop = []
    loop.append(loop)
    back = decode(*encode(loop))
    assert back[0] is back


def test_tensors_hash_by_content():
    import torch

    assert digest(torch.ones(3)) == digest(torch.ones(3)) != digest(torch.zeros(3))


def test_the_hash_follows_content_alone():
    word, grid = "mug", np.arange(90_000).reshape(300, 300)
    assert digest([word, word]) == digest(["mug", "".join("mug")])
    assert digest(grid) == digest(np.asfortranarray(grid))
    assert len({digest(each) for each in (grid, grid.T, grid.ravel(), grid.view("f8"), 1, 1.0, True)}) == 7
