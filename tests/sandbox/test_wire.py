import datetime
import json
import socket
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from toolshed.geometry import Camera, PointCloud, cloud_from_depth
from toolshed.images import attach_depth, camera_of, depth_of
from toolshed.values import safe as wire
from toolshed.values import trusted as codec

CAMERA = Camera(50, 51, 3.5, 2.25, 8, 6)
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def across(value):
    head, *buffers = wire.encode(value)
    return wire.decode(head[16:], b"".join(buffers))


keys = st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.binary(max_size=5)
numbers = arrays.arrays(
    arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes(),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)
values = st.recursive(
    keys | st.floats(allow_nan=False) | st.dates() | numbers,
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(keys, inner, max_size=3)
    ),
    max_leaves=8,
)


@quick
@given(values)
def test_values_cross_unchanged(value):
    assert codec.digest(across(value)) == codec.digest(value)


KINDS = ["array", "scalar", "image", "cloud", "camera", "dict", "set", "bytes", "fields", "date", "pickle"]
trees = st.recursive(
    st.none() | st.integers(-2, 9) | st.sampled_from([2**40, "<f8", "|u1", "|O", "RGB", "L", "_x", 0.5]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KINDS), st.lists(inner, max_size=7), min_size=1, max_size=1)
    ),
    max_leaves=12,
)


@quick
@given(trees, st.binary(max_size=64))
def test_a_made_up_message_is_refused_or_harmless(tree, data):
    try:
        value = wire.decode(json.dumps(tree).encode(), data)
    except wire.WireError:
        return
    assert codec.digest(across(value)) == codec.digest(value)


def test_equal_sets_have_one_digest_whatever_their_order():
    one, other = {0, 8}, {8, 0}
    assert list(one) != list(other)
    assert codec.digest([one]) == codec.digest([other]) != codec.digest([{0, 9}])


def test_clouds_and_images_keep_their_camera():
    depth = np.linspace(0, 2, 48, dtype=np.float32).reshape(6, 8)
    cloud, image = (
        cloud_from_depth(depth, CAMERA),
        attach_depth(Image.new("RGB", (8, 6), "red"), depth, CAMERA),
    )
    seen, picture = across([cloud[::2], image])
    assert isinstance(seen, PointCloud) and seen.camera == CAMERA
    assert np.array_equal(seen, cloud[::2]) and np.array_equal(seen.pixels, cloud.pixels[::2])
    assert picture.tobytes() == image.tobytes() and camera_of(picture) == CAMERA
    assert np.array_equal(depth_of(picture), depth)


def test_other_types_become_the_nearest_plain_one():
    palette = Image.new("RGB", (2, 2), "blue").quantize()
    moment = datetime.datetime(2026, 1, 2, 3, 4)
    image, names, scalar, rest = across([palette, np.array(["a", "b"]), np.float32(2), ({1}, 1j, moment)])
    assert image.getpixel((0, 0)) == (0, 0, 255) and names == ["a", "b"] and rest == ({1}, 1j, moment)
    assert type(scalar) is np.float32 and scalar == 2


@pytest.mark.parametrize(
    ("tree", "said"),
    [
        ({"array": ["|O8", 1]}, "arrays of numbers"),
        ({"array": ["<f8", 10**9]}, "shorter"),
        ({"array": ["<f8", 10**9, 0]}, "too wide"),
        ([{"bytes": [8]}, {"bytes": [8]}], "shorter"),
        ({"image": ["RGB", 7000, 7000, 8, None, None, None]}, "more pixels"),
        ({"image": ["RGB", 10**5, 10**5, 8, None, None, None]}, "64,000,000"),
        ({"cloud": [{"array": ["|u1", 1, 3]}, {"camera": [1, 1, 0, 0, 1, 1]}, {"array": ["|u1", 1]}]}, "fit"),
        ({"set": list(range(wire.MAX_HASHED + 1))}, "keys other than text"),
        ({"fields": [{"dict": ["__reduce_ex__", 1]}]}, "starts with"),
        (json.loads("[" * 40 + "]" * 40), "32 deep"),
    ],
)
def test_messages_past_a_limit_are_refused(tree, said):
    with pytest.raises(wire.WireError, match=said):
        wire.decode(json.dumps(tree).encode(), b"\x09" * 8)


def test_a_vast_message_is_refused_by_its_header():
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(wire.WireError, match="256 MB"):
        theirs.sendall(struct.pack("<QQ", 2, 2**40))
        wire.Reader(ours).read()


def test_values_that_cannot_cross_say_so():
    loop = []
    loop.append(loop)
    for value, said in [(loop, "contain themselves"), (object(), "cannot cross"), ("x" * 2**23, "8 MB")]:
        with pytest.raises(wire.WireError, match=said):
            wire.encode(value)
