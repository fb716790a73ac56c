"""Values survive the trip between processes, and equal values have equal hashes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from PIL import Image

from toolshed.values.trusted import LARGE, decode, digest, encode, pixel_fingerprint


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


@pytest.mark.parametrize("seed", range(40))
def test_a_mask_survives_whatever_its_edges_and_its_layout(seed):
    rng = np.random.default_rng(seed)
    mask = np.full([(300, 400), (5, 120, 160), (70_000,)][seed % 3], seed % 2 == 0)
    flat = mask.reshape(-1)
    for start in rng.integers(0, flat.size, [0, 1, 30, 20_000][seed % 4]):
        flat[start : start + rng.integers(1, 900)] ^= True
    flat[-1] ^= seed % 5 == 0
    for layout in (mask, mask.T, mask[::-1]):
        data, buffers = encode(layout)
        back = decode(data, map(bytes, buffers))
        assert back.dtype == bool and np.array_equal(back, layout) and not back.flags.writeable


def test_an_objects_mask_travels_inside_its_message_and_noise_apart():
    rows, columns = np.ogrid[:1080, :1920]
    disc = (rows - 500) ** 2 + (columns - 900) ** 2 < 400**2
    from_pillow = np.asarray(Image.fromarray(disc))  # it holds True as 255
    data, buffers = encode(from_pillow)
    assert len(data) < LARGE // 8 and not buffers and (data, buffers) == encode(disc)
    assert np.array_equal(decode(data), disc)
    noise = np.random.default_rng(0).random((300, 400)) < 0.5
    assert [*map(len, encode(noise)[1])] == [noise.size]


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16", "F"])
def test_a_fingerprint_sees_every_row(mode):
    image = Image.new(mode, (333, 700))
    prints = {pixel_fingerprint(image), pixel_fingerprint(image.copy())}
    for row in (0, 195, 196, 699):  # a band ends between the middle two
        changed = image.copy()
        changed.putpixel((332, row), 1)
        prints.add(pixel_fingerprint(changed))
    assert len(prints) == 5


def test_a_fingerprint_tells_the_same_bytes_in_another_shape_or_other_colours():
    first, recoloured, transparent = (Image.new("P", (4, 6), (255, 0, 0)) for _ in range(3))
    recoloured.putpalette([0, 0, 255])
    transparent.info["transparency"] = 0
    images = first, recoloured, transparent, Image.new("L", (4, 6)), Image.new("L", (6, 4))
    assert len({*map(pixel_fingerprint, images)}) == 5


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
